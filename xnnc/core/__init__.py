"""Types that every folder shares. Imports no other folder, and neither TVM nor onnx."""
