"""Lowers a model's precision, steered by runs of compiled copies of it.

The rewrites themselves are in `xnnc.passes.precision`.
"""

from xnnc.quantizer.driver import check_request, lower_precision
from xnnc.quantizer.samples import Calibration
from xnnc.quantizer.trials import Trials

__all__ = ["Calibration", "Trials", "check_request", "lower_precision"]
