"""Reads a TensorFlow Lite file. Importing this needs the `tflite` extra."""

from xnnc.relay_frontend.tflite.importer import import_tflite
from xnnc.relay_frontend.tflite.model_file import ModelFile, read_tflite

__all__ = ["ModelFile", "import_tflite", "read_tflite"]
