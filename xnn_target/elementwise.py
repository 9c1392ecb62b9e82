"""Elementwise rules that need more than one call, mostly to mend NaN and infinity."""

import numpy as np

from xnnc.core.errors import Unsupported
from xnnc.ir.dtypes import FLOAT16, FLOAT32
from xnnc.ir.graph import DType, Tensor, constant
from xnnc.xnn_target.calls import binary, clamp, convert, nan_marks, unary

_LARGEST = float(np.finfo(np.float32).max)
_SMALLEST_NORMAL = float(np.finfo(np.float32).smallest_normal)


def cast(x: Tensor, *, dtype: DType) -> Tensor:
    if dtype not in (FLOAT16, FLOAT32):
        raise Unsupported(f"XNNPACK converts between float16 and float32, not to {dtype.name}")
    return convert(x, dtype)


def leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    return unary("leaky_relu", x, slope)


def elu(x: Tensor, *, alpha: float) -> Tensor:
    return unary("elu", x, alpha)


def silu(x: Tensor) -> Tensor:
    return binary("multiply", x, unary("sigmoid", x))


def sign(x: Tensor) -> Tensor:
    return _with_nans_of(unary("sign", x), x)


def extreme(operator: str, a: Tensor, b: Tensor) -> Tensor:
    """Take the minimum or maximum. Which operand's NaN x86 drops depends on the broadcasting."""
    return _with_nans_of(binary(operator, a, b), a, b)


def _with_nans_of(result: Tensor, *operands: Tensor) -> Tensor:
    for x in operands:
        if not x.is_constant or np.isnan(x.array).any():
            result = binary("add", result, nan_marks(x))
    return result


def fmod(a: Tensor, b: Tensor) -> Tensor:
    if not b.is_constant or not b.array.all():
        raise Unsupported("the divisor may be 0, for which XNNPACK gives 0 and not NaN")
    return binary("modulus", a, b)


def _half_root(x: Tensor) -> Tensor:
    """Return sqrt(x) / 2.

    XNNPACK refines the CPU's estimate of 1 / sqrt(x), which fails from 2^126 up and misses the
    roots of perfect squares. Scaling avoids that range; a step of Heron's method restores the last
    bit, and infinity.
    """
    scaled = binary("multiply", x, 1 / 16)
    root = unary("square_root", clamp(scaled, high=_LARGEST / 16))
    return binary("add", root, binary("divide", scaled, clamp(root, low=_SMALLEST_NORMAL)))


def sqrt(x: Tensor) -> Tensor:
    return binary("multiply", _half_root(x), 2)


def rsqrt(x: Tensor) -> Tensor:
    """Divide by the root: XNNPACK's own reciprocal root is NaN at 0 and at infinity."""
    return binary("divide", constant(0.5, x.dtype), _half_root(x))


def log(x: Tensor) -> Tensor:
    """Take XNNPACK's logarithm, which is finite for NaN and infinity and wrong from 2^127 up."""
    limit = 2.0**126
    excess = clamp(binary("multiply", x, 1 / limit), low=1)
    finite = binary("add", unary("log", clamp(x, high=limit)), unary("log", excess))
    return binary("add", finite, binary("subtract", clamp(x, low=_LARGEST), _LARGEST))
