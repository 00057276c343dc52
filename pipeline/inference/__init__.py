"""Prediction and explanation with ONNX Runtime, without torch."""

import os

# ONNX Runtime sends usage data unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
