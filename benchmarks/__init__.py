"""Benchmarks of xnnc beside other inference engines."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before anything here imports ONNX Runtime.
