"""Checks a library against its model, as `xnnc verify` does."""

from xnnc.verify.references import Comparison
from xnnc.verify.verdict import Verdict, verify

__all__ = ["Comparison", "Verdict", "verify"]
