"""Converts a trained model to ONNX: calibration, abstention and int8 quantization."""
