"""Gathers and scatters. Every index from a model is checked."""

from collections.abc import Sequence

import numpy as np

from xnnc.core.errors import Unsupported
from xnnc.ir import dims, ops
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import BOOL, FLOATS, INT64, NUMBERS, UINT8, working_type
from xnnc.ir.graph import Tensor, constant
from xnnc.relay_frontend.arguments import Table, along, choose, one_of, positions

_COMBINERS = {
    "none": "replace",
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}


def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = ops.axis_of(axis, x.rank)
    return ops.take(x, ops.check_index(indices, length=x.shape[axis]), axis=axis)


def _check_fits(x: Tensor, indices: Tensor, axis: int) -> None:
    """Check that `indices` is no longer than `x`, except on `axis`."""
    if indices.rank != x.rank:
        raise Unsupported(f"the indices {indices} and the data {x} differ in rank")
    for other, lengths in enumerate(zip(indices.shape, x.shape, strict=True)):
        if other != axis:
            message = "the indices have an axis of {} where the data has {}"
            ops.check(condition=1 - dims.less(*reversed(lengths)), message=message, values=lengths)


def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = ops.axis_of(axis, x.rank)
    _check_fits(x, indices, axis)
    used = ops.with_dim(indices.shape, axis, x.shape[axis])
    x = ops.strided_slice(x, [0] * x.rank, [1] * x.rank, used)
    return ops.take_along(x, ops.check_index(indices, length=x.shape[axis]), axis=axis)


def linear_index(coordinates: Sequence[Tensor], lengths: Sequence[Dim]) -> Tensor:
    """Return the row-major position of coordinates, which broadcast."""
    index = coordinates[0]
    for coordinate, length in zip(coordinates[1:], lengths[1:], strict=True):
        index = index * length + coordinate
    return index


def _rows(x: Tensor, indices: Tensor, batch_dims: int) -> tuple[Tensor, Tensor, dims.Shape]:
    """Return `x` as a matrix, the row that each index tuple names, and the shape of a row."""
    depth = batch_dims + int(indices.shape[-1])
    if not 0 <= batch_dims < indices.rank or depth > x.rank:
        raise Unsupported(f"the indices {indices} do not fit the data {x}")
    for have, want in zip(x.shape[:batch_dims], indices.shape, strict=False):
        ops.same_dim(have, want, "the batch lengths of data and indices")
    coordinates = [positions(indices, axis) for axis in range(batch_dims)]
    for column, length in enumerate(x.shape[batch_dims:depth]):
        coordinates.append(ops.check_index(ops.narrow(indices, -1, column, 1), length=length))
    rows = linear_index(coordinates, x.shape[:depth]) if depth else constant(0, INT64)
    rows = ops.squeeze(ops.stretch(rows, (*indices.shape[:-1], 1)), -1)
    matrix = ops.view(x, (dims.product(x.shape[:depth]), dims.product(x.shape[depth:])))
    return matrix, rows, x.shape[depth:]


def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    matrix, rows, row_shape = _rows(x, indices, batch_dims)
    return ops.view(ops.take(matrix, rows, axis=0), (*rows.shape, *row_shape))


def scatter_rows(matrix: Tensor, rows: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    """Scatter into a matrix, with `rows` and `updates` of any shapes that have the right sizes."""
    if reduction == "mean":
        return _scatter_mean(matrix, rows, updates)
    combine = choose("reduction", reduction, _COMBINERS)
    rows, updates = ops.view(rows, [rows.size]), ops.view(updates, (rows.size, matrix.shape[1]))
    if matrix.dtype != BOOL or combine == "replace":
        return ops.scatter(matrix, rows, updates, combine=combine)
    combine = "maximum" if combine == "add" else combine
    merged = ops.scatter(ops.cast(matrix, UINT8), rows, ops.cast(updates, UINT8), combine=combine)
    return ops.cast(merged, BOOL)


def _scatter_mean(matrix: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    """Average each row with its updates. Integers round down."""
    ops.require_dtype("a mean", NUMBERS, matrix)
    dtype = matrix.dtype
    wide = working_type(dtype) if dtype in FLOATS else np.dtype(f"{dtype.kind}8")
    sums = scatter_rows(ops.cast(matrix, wide), rows, ops.cast(updates, wide), "add")
    ones = ops.full((matrix.shape[0], 1), 1, wide), rows, ops.full(rows.shape, 1, wide)
    counts = scatter_rows(*ones, "add")
    return ops.cast((sums if dtype in FLOATS else sums - sums % counts) / counts, dtype)


def _check_updates(updates: Tensor, shape: dims.Shape) -> None:
    if updates.rank != len(shape):
        raise Unsupported(f"the updates {updates} must have the shape {list(shape)}")
    for have, want in zip(updates.shape, shape, strict=True):
        ops.same_dim(have, want, "the lengths of updates and indices")


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    matrix, rows, row_shape = _rows(x, indices, 0)
    _check_updates(updates, (*rows.shape, *row_shape))
    return ops.view(scatter_rows(matrix, rows, updates, reduction), x.shape)


def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    axis = ops.axis_of(axis, x.rank)
    _check_fits(x, indices, axis)
    _check_updates(updates, indices.shape)
    coordinates = [positions(indices, other) for other in range(x.rank)]
    coordinates[axis] = ops.check_index(indices, length=x.shape[axis])
    rows = linear_index(coordinates, x.shape)
    return ops.view(scatter_rows(ops.view(x, (x.size, 1)), rows, updates, reduction), x.shape)


def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    one_of("mode", mode, "linear", "circular")
    axis = ops.axis_of(axis, cache.rank)
    if axis == 0:
        raise Unsupported("the sequence axis cannot be the batch axis")
    _check_updates(update, ops.with_dim(cache.shape, axis, update.shape[axis]))
    length, leading = cache.shape[axis], update.shape[: axis + 1]
    coordinates = [along(ops.iota(dim), other, axis + 1) for other, dim in enumerate(leading)]
    if starts is not None:
        coordinates[axis] += along(ops.reshape(starts, leading[:1]), 0, axis + 1)
    written = coordinates[axis] % length if mode == "circular" else coordinates[axis]
    coordinates[axis] = ops.check_index(written, length=length)
    rows = linear_index(coordinates, cache.shape[: axis + 1])
    matrix_shape = dims.product(cache.shape[: axis + 1]), dims.product(cache.shape[axis + 1 :])
    return ops.view(scatter_rows(ops.view(cache, matrix_shape), rows, update), cache.shape)


def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    one_of("(batch_axis, time_axis)", (batch_axis, time_axis), (0, 1), (1, 0))
    lengths = along(
        ops.reshape(ops.cast(lengths, INT64), [x.shape[batch_axis]]), batch_axis, x.rank
    )
    time = positions(x, time_axis)
    source = ops.where(time < lengths, lengths - 1 - time, time)
    source = ops.check_index(source, length=x.shape[time_axis])
    return ops.take_along(x, ops.stretch(source, x.shape), axis=time_axis)


CONVERTERS: Table = {
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "ReverseSequence": reverse_sequence,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "TensorScatter": tensor_scatter,
}
