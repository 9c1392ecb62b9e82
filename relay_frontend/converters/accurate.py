"""Forms of log and exp that keep the digits of results near zero."""

import math
from collections.abc import Sequence

from xnnc.ir import ops
from xnnc.ir.graph import Node, Tensor
from xnnc.relay_frontend.arguments import widen


def log1p(x: Tensor) -> Tensor:
    """Kahan's form: the quotient cancels the error of rounding 1 + x."""
    wide = widen(x)
    rounded = wide + 1
    exact = ops.apply("equal", rounded, 1) | ops.apply("equal", wide, math.inf)
    corrected = ops.apply("log", rounded) * (wide / (rounded - 1))
    return ops.cast(ops.where(exact, wide, corrected), x.dtype)


def expm1(x: Tensor) -> Tensor:
    """Use tanh near 0, where subtracting 1 would cancel every digit."""
    wide = widen(x)
    half, near_zero = ops.apply("tanh", wide * 0.5), ops.apply("abs", wide) < 1
    return ops.cast(
        ops.where(near_zero, 2 * half / (1 - half), ops.apply("exp", wide) - 1), x.dtype
    )


def log_partition(shifted: Tensor, axes: Sequence[int]) -> Tensor:
    """Return log(sum(exp)) of values whose maximum is 0.

    The maximum's term of 1 is kept out of the sum, where it would absorb all the small ones.
    """
    is_peak = ops.apply("equal", shifted, 0)
    small = ops.reduce(ops.where(is_peak, 0, ops.apply("exp", shifted)), kind="sum", axes=axes)
    peaks = ops.reduce(ops.cast(is_peak, shifted.dtype), kind="sum", axes=axes)
    return log1p(small + (peaks - 1))


def _made_by(x: Tensor, op: str, **attrs: object) -> Node | None:
    node = x.producer
    return node if node and node.op == op and attrs.items() <= node.attrs.items() else None


def log(x: Tensor) -> Tensor:
    """Take the logarithm. That of a log-softmax that was written out gets `log_partition`."""
    if (
        (total := _made_by(x, "reduce", kind="sum"))
        and (exp := _made_by(total.inputs[0], "exp"))
        and (shift := _made_by(exp.inputs[0], "subtract"))
        and (peak := _made_by(shift.inputs[1], "reduce", kind="max", axes=total.attrs["axes"]))
        and peak.inputs[0] is shift.inputs[0]
    ):
        return ops.cast(log_partition(widen(shift.output), total.attrs["axes"]), x.dtype)
    return ops.apply("log", x)
