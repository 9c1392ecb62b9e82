"""Finds nodes whose result hangs on rounding, by Monte Carlo arithmetic.

Each value has two twins, computed with rounding errors larger than a right kernel makes and
opposite in sign. A Floor at a step or an ArgMax at a near tie tips over in one twin or the other,
and cancellation drives them apart. Such a node has no one right answer, so it is not kept.
Operators that only move or select add no error, which keeps exact ties in the tests.
"""

import numpy as np

from tests.differential.references import magnitude, mismatch, tolerance

TWIN_SIGNS = (1, -1)
# As shares of the tolerance.
_NOISE = 1 / 60
_DRIFT = 1 / 2
# Keeps clear of overflow, whose result ONNX leaves open.
_LARGEST = 3e4

_EXACT = set(
    """Abs Cast Ceil Clip Compress Concat ConstantOfShape DepthToSpace Dropout Expand Flatten Floor
    Gather GatherElements GatherND GlobalMaxPool Identity Max MaxPool Min Neg OneHot Pad ReduceMax
    ReduceMin Relu Reshape ReverseSequence Round Sign Slice SpaceToDepth Split Squeeze Tile TopK
    Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
)
# Their error is in proportion to each element. That of the rest is to the whole tensor.
_ROUNDED_ONCE = {"Add", "Div", "Exp", "Mul", "Pow", "Reciprocal", "Sqrt", "Sub"}


def _jitter(array, scale, sign, seed):
    if array.dtype.kind != "f":
        return array
    noise = np.random.default_rng(seed).standard_normal(array.shape)
    noise += np.sign(noise) / 2  # No element escapes.
    return np.asarray(array + sign * noise * scale * _NOISE * tolerance(array.dtype), array.dtype)


def jitter_operand(op, array, sign, seed):
    """Model the error of summing in another order, which is like a small change of the terms."""
    if op in _EXACT | _ROUNDED_ONCE or array.dtype.kind != "f":
        return array
    return _jitter(array, np.abs(array), sign, [seed, 0])


def jitter_result(op, array, sign, seed):
    """Model the error of rounding and of approximation."""
    if array.dtype.kind != "f" or (op in _EXACT and array.dtype != np.float16):
        return array
    scale = np.abs(array) if op in _EXACT | _ROUNDED_ONCE else magnitude(array)
    return _jitter(array, scale, sign, [seed, 1])


def is_stable(array, twins):
    in_range = np.all(np.abs(array.astype(np.float64)) < _LARGEST)
    return in_range and not any(mismatch(twin, array, _DRIFT) for twin in twins)
