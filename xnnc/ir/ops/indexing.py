"""Operators whose data decides which elements are read or written."""

from typing import Any

import numpy as np

from xnnc.core.errors import Unsupported
from xnnc.ir import dims
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import ARITHMETIC, BOOL, FLOAT32, INT64, NUMBERS
from xnnc.ir.graph import Tensor, emit, emit_many
from xnnc.ir.ops.control import check, require_dtype
from xnnc.ir.ops.movement import axis_of, narrow, view, with_dim


def take(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """Do as `numpy.take`. The int64 indices must be in range: see `check_index`."""
    require_dtype("an index", frozenset([INT64]), indices)
    axis = axis_of(axis, x.rank)
    shape = with_dim(x.shape, axis, *indices.shape)
    if indices.data is not None and indices.size == 1:
        return view(narrow(x, axis, indices.data.item(), 1), shape)
    fold = (lambda a, i: np.take(a, i, axis)) if indices.is_constant else None
    return emit("take", [x, indices], (shape, x.dtype), fold, moves=True, axis=axis)


def take_along(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """Read `x` at each position of `indices`, but with that index for `axis`.

    The indices must be in range. On the other axes, `x` has length 1 or that of `indices`.
    """
    require_dtype("an index", frozenset([INT64]), indices)
    axis = axis_of(axis, x.rank)
    pairs = list(zip(x.shape, indices.shape, strict=True))
    assert all(have in (1, want) for have, want in pairs[:axis] + pairs[axis + 1 :])
    result = (indices.shape, x.dtype)
    return emit("take_along", [x, indices], result, lambda a, i: np.take_along_axis(a, i, axis),
                axis=axis)  # fmt: skip


def scatter(x: Tensor, rows: Tensor, updates: Tensor, *, combine: str = "replace") -> Tensor:
    """Return `x` [N, C] with each row of `updates` [M, C], in turn, put at its row in `rows` [M].

    The rows must be in range. `combine` may also be add, multiply, minimum or maximum.
    """
    require_dtype("scatter", frozenset([x.dtype]) if combine == "replace" else NUMBERS, x, updates)
    require_dtype("an index", frozenset([INT64]), rows)
    assert updates.shape == (*rows.shape, x.shape[1])

    def fold(array: Any, at: Any, new: Any) -> Any:
        array = array.copy()
        if combine == "replace":
            array[at] = new
        else:
            getattr(np, combine).at(array, at, new)
        return array

    if updates.size == 0:
        return x
    return emit("scatter", [x, rows, updates], x.type, fold, combine=combine)


def top_k(x: Tensor, *, k: Dim, largest: bool) -> Tensor:
    """Return the int64 positions of the best `k` along the last axis, best first.

    Ties go to the lower position. NaN is above everything. With `k` the whole axis, this sorts.
    """
    require_dtype("top_k", ARITHMETIC, x)
    if x.rank == 0:
        raise Unsupported("cannot rank the elements of a scalar")
    length = x.shape[-1]
    fits = (1 - dims.less(length, k)) * (1 - dims.less(k, 0))
    check(condition=fits, message="cannot take the top {} of {} elements", values=(k, length))
    return emit("top_k", [x], ((*x.shape[:-1], k), INT64), k=k, largest=largest)


def suppress(boxes: Tensor, candidates: Tensor, threshold: Tensor, limit: Tensor) -> Tensor:
    """Do greedy non-maximum suppression in each of G groups, and say which boxes are kept.

    `boxes` [G, N, 4] are float32 (low y, low x, high y, high x), best first. Only `candidates`
    [G, N] are considered. A box goes if its intersection over union with a kept one is above the
    scalar `threshold`, or once the int64 scalar `limit` are kept.
    """
    require_dtype("suppression", frozenset([FLOAT32]), boxes, threshold)
    assert boxes.shape == (*candidates.shape, 4)
    assert (candidates.dtype, limit.type, threshold.shape) == (BOOL, ((), INT64), ())
    if candidates.size == 0:
        return candidates
    return emit_many("suppress", [boxes, candidates, threshold, limit], [candidates.type], {})[0]
