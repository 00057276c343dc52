"""The model families and their shared layers."""

import os

# huggingface_hub sends telemetry unless this is set before it is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
