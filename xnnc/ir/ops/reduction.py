"""Operators along whole axes. Reductions keep their axes, with length 1."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from xnnc.ir import dims
from xnnc.ir.dtypes import ARITHMETIC, FLOATS, INT64, NUMBERS, extremes, working_type
from xnnc.ir.graph import DType, Tensor, constant, emit
from xnnc.ir.ops.control import check, composite, require_dtype
from xnnc.ir.ops.elementwise import apply, cast, where
from xnnc.ir.ops.movement import axes_of, axis_of, full, iota, view, with_dim

# The elementwise operator that each kind of reduction repeats.
COMBINERS = {"sum": "add", "mean": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def identity_of(kind: str, dtype: DType) -> float:
    """Return the value that a reduction starts from."""
    lowest, highest = extremes(dtype)
    return {"prod": 1, "max": lowest, "min": highest}.get(kind, 0)


def reduce(x: Tensor, *, kind: str, axes: Iterable[int]) -> Tensor:
    """Take the sum, mean, prod, max or min over `axes`. NaN passes through."""
    require_dtype(kind, ARITHMETIC if kind in ("max", "min") else NUMBERS, x)
    axes = tuple(axis for axis in axes_of(axes, x.rank) if x.shape[axis] != 1)
    shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
    count = dims.product(x.shape[axis] for axis in axes)
    if not axes:
        return x
    if kind == "mean" and x.dtype not in FLOATS:
        wide = np.dtype(f"{x.dtype.kind}8")  # Neither the sum nor the count need fit x's type.
        total = reduce(cast(x, wide), kind="sum", axes=axes)
        return cast(total / cast(constant(count, INT64), wide), x.dtype)
    if count == 0:
        return full(shape, np.nan if kind == "mean" else identity_of(kind, x.dtype), x.dtype)

    def fold(array: Any) -> Any:
        return getattr(np, kind)(array.astype(working_type(x.dtype), copy=False), axes)

    if x.data is not None and not x.is_constant and x.dtype == INT64 and kind in ("sum", "prod"):
        return constant(np.array(getattr(np, kind)(x.data, axes), object).reshape(shape))
    return emit("reduce", [x], (shape, x.dtype), fold, kind=kind, axes=axes)


def arg_reduce(x: Tensor, *, kind: str, axis: int, last: bool = False) -> Tensor:
    """Return the int64 position of the first, or `last`, max or min. A NaN wins."""
    axis = axis_of(axis, x.rank)
    length = x.shape[axis]
    check(condition=dims.less(0, length), message="an empty axis has no " + kind)
    wins = apply("equal", x, reduce(x, kind=kind, axes=[axis]))
    if x.dtype in FLOATS:
        wins |= ~apply("equal", x, x)
    positions = view(iota(length), with_dim((1,) * x.rank, axis, length))
    if dims.bounds(length)[1] < 2**31:  # Twice as many fit in a vector.
        positions = cast(positions, np.int32)
    chosen = where(wins, positions, 0 if last else length)
    return cast(reduce(chosen, kind="max" if last else "min", axes=[axis]), INT64)


def cumulate(x: Tensor, *, kind: str, axis: int) -> Tensor:
    """Return the running sum or prod along `axis`, each element included in its own."""
    require_dtype(f"cumulative {kind}", NUMBERS, x)
    axis = axis_of(axis, x.rank)

    def fold(array: Any) -> Any:
        return getattr(np, f"cum{kind}")(array.astype(working_type(x.dtype)), axis)

    return emit("cumulate", [x], x.type, fold, kind=kind, axis=axis)


def softmax(x: Tensor, *, axis: int) -> Tensor:
    require_dtype("softmax", FLOATS, x)
    axis = axis_of(axis, x.rank)

    def definition(logits: Tensor) -> Tensor:
        wide = cast(logits, working_type(x.dtype))
        weights = apply("exp", wide - reduce(wide, kind="max", axes=[axis]))
        return cast(weights * (1 / reduce(weights, kind="sum", axes=[axis])), x.dtype)

    return composite("softmax", [x], definition, axis=axis)[0]


def normalize(x: Tensor, *, axes: Iterable[int], epsilon: float) -> Tensor:
    """Give `x` mean 0 and variance 1 over `axes`: the core of layer, group and instance norm."""
    axes = tuple(axes)
    wide = cast(x, working_type(x.dtype))
    centred = wide - reduce(wide, kind="mean", axes=axes)
    variance = reduce(apply("square", centred), kind="mean", axes=axes)
    return cast(centred * apply("rsqrt", variance + epsilon), x.dtype)
