"""ONNX's own backend tests, run through `xnnc.onnx_backend`."""
