"""Reductions, running totals and softmax."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from xnnc.ir import dims, ops
from xnnc.ir.dtypes import FLOAT64, FLOATS, INTEGERS
from xnnc.ir.graph import Tensor, constant
from xnnc.relay_frontend.arguments import (
    Converter,
    Ints,
    Table,
    known_int,
    known_ints,
    positions,
    widen,
)
from xnnc.relay_frontend.converters.accurate import log_partition
from xnnc.relay_frontend.converters.shapes import flatten


def _sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ops.reduce(x, kind="sum", axes=axes)


def _real(x: Tensor) -> Tensor:
    return ops.cast(x, FLOAT64) if x.dtype in INTEGERS else widen(x)


def log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    x = _real(x)
    peak = ops.reduce(x, kind="max", axes=axes)
    peak = ops.where(ops.apply("abs", peak) < math.inf, peak, 0)  # inf - inf would be NaN.
    return ops.apply("log", _sum(ops.apply("exp", x - peak), axes)) + peak


def reducer(formula: Callable[..., Tensor]) -> Converter:
    """Make a converter from `formula(x, axes=)`, which keeps the axes."""

    def convert(
        x: Tensor, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = [] if axes is None else known_ints(axes, "axes")
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.rank))
        chosen = sorted({ops.axis_of(axis, x.rank) for axis in chosen})
        result = ops.cast(formula(x, axes=chosen), x.dtype)
        return result if keepdims else ops.squeeze(result, *chosen)

    return convert


def arg_reducer(kind: str) -> Converter:
    def convert(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        result = ops.arg_reduce(x, kind=kind, axis=axis, last=bool(select_last_index))
        return result if keepdims else ops.squeeze(result, axis)

    return convert


def flip(x: Tensor, axis: int) -> Tensor:
    length = x.shape[ops.axis_of(axis, x.rank)]
    return ops.narrow(x, axis, length - 1, length, -1)


def cumulator(kind: str) -> Converter:
    def convert(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
        along = ops.axis_of(known_int(axis, "the axis"), x.rank)
        x = flip(x, along) if reverse else x
        if exclusive:
            pads = [(int(other == along), 0) for other in range(x.rank)]
            shifted = ops.pad(x, constant(ops.identity_of(kind, x.dtype), x.dtype), pads=pads)
            x = ops.narrow(shifted, along, 0, x.shape[along])
        totals = ops.cumulate(x, kind=kind, axis=along)
        return flip(totals, along) if reverse else totals

    return convert


def softmax(x: Tensor, *, axis: int) -> Tensor:
    return ops.softmax(x, axis=axis)


def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    ops.require_dtype("log-softmax", FLOATS, x)
    shifted = widen(x) - ops.reduce(widen(x), kind="max", axes=[axis])
    return ops.cast(shifted - log_partition(shifted, [axis]), x.dtype)


def hardmax(x: Tensor, *, axis: int) -> Tensor:
    if x.size == 0:
        return x
    winner = ops.arg_reduce(x, kind="max", axis=axis)
    return ops.cast(ops.apply("equal", positions(x, axis), winner), x.dtype)


def on_trailing_axes(function: Callable[..., Tensor], x: Tensor, *, axis: int) -> Tensor:
    """Before opset 13, the softmax family works on `axis` and all later axes together."""
    axis = ops.axis_of(axis, x.rank)
    if dims.product(x.shape[axis + 1 :]) == 1:
        return function(x, axis=axis)
    return ops.view(function(flatten(x, axis=axis), axis=1), x.shape)


def _with_old_form(converter: Converter) -> dict[int, Converter]:
    return {1: partial(on_trailing_axes, converter), 13: converter}


CONVERTERS: Table = {
    "ArgMax": arg_reducer("max"),
    "ArgMin": arg_reducer("min"),
    "CumProd": cumulator("prod"),
    "CumSum": cumulator("sum"),
    "Hardmax": _with_old_form(hardmax),
    "LogSoftmax": _with_old_form(log_softmax),
    "ReduceL1": reducer(lambda x, axes: _sum(ops.apply("abs", x), axes)),
    "ReduceL2": reducer(
        lambda x, axes: ops.apply("sqrt", _sum(ops.apply("square", _real(x)), axes))
    ),
    "ReduceLogSum": reducer(lambda x, axes: ops.apply("log", _sum(_real(x), axes))),
    "ReduceLogSumExp": reducer(log_sum_exp),
    "ReduceMax": reducer(partial(ops.reduce, kind="max")),
    "ReduceMean": reducer(partial(ops.reduce, kind="mean")),
    "ReduceMin": reducer(partial(ops.reduce, kind="min")),
    "ReduceProd": reducer(partial(ops.reduce, kind="prod")),
    "ReduceSum": reducer(_sum),
    "ReduceSumSquare": reducer(lambda x, axes: _sum(ops.apply("square", widen(x)), axes)),
    "Softmax": _with_old_form(softmax),
}
