"""Imports TVM without PyTorch, which it would otherwise load, for seconds, if it is installed."""

import importlib
import sys


def import_tvm_alone() -> None:
    if "torch" in sys.modules:
        return
    sys.modules["torch"] = None  # type: ignore[assignment]  # Importing it now raises ImportError.
    try:
        importlib.import_module("tvm")
    finally:
        del sys.modules["torch"]
