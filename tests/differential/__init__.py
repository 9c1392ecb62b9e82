"""Differential tests: seeded random ONNX graphs, judged by ONNX Runtime and onnx.reference."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before anything here imports ONNX Runtime.
