"""Sorting, and operators whose output has a size that depends on the data."""

from xnnc.core.errors import Unsupported
from xnnc.ir import dims, ops
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import BOOL, INT64
from xnnc.ir.graph import Tensor, constant
from xnnc.relay_frontend.arguments import Table, dim_of, one_of, scalar
from xnnc.relay_frontend.converters.indexing import scatter_rows


def _flat(x: Tensor) -> Tensor:
    return ops.view(x, [x.size])


def _placed(values: Tensor, at: Tensor, length: Dim) -> Tensor:
    """Return a vector of zeros with each of `values` put at its position."""
    return _flat(scatter_rows(ops.full((length, 1), 0, values.dtype), at, values))


def _true_positions(mask: Tensor) -> Tensor:
    """Return the row-major positions at which `mask` is not zero."""
    mask = _flat(ops.cast(mask, BOOL))
    if mask.is_constant:
        return constant(mask.array.nonzero()[0], INT64)
    ones = ops.cast(mask, INT64)
    most = min(dims.bounds(mask.size)[1], dims.LONGEST_AXIS)
    count = dim_of(ops.reduce(ones, kind="sum", axes=[0]), 0, most)
    # The false elements all land in one spare slot at the end.
    slots = ops.where(mask, ops.cumulate(ones, kind="sum", axis=0) - 1, count)
    return ops.narrow(_placed(ops.iota(mask.size), slots, count + 1), 0, 0, count)


def _coordinates(index: Tensor, shape: dims.Shape) -> list[Tensor]:
    return [index / dims.product(shape[axis + 1 :]) % length for axis, length in enumerate(shape)]


def _stack(vectors: list[Tensor], axis: int) -> Tensor:
    return ops.concat(*(ops.unsqueeze(vector, axis) for vector in vectors), axis=axis)


def non_zero(x: Tensor) -> Tensor:
    found = _true_positions(x)
    return (
        _stack(_coordinates(found, x.shape), 0) if x.rank else ops.full((0, found.size), 0, INT64)
    )


def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = (_flat(x), 0) if axis is None else (x, ops.axis_of(axis, x.rank))
    usable = ops.narrow(_flat(condition), 0, 0, dims.minimum(condition.size, x.shape[axis]))
    return ops.take(x, _true_positions(usable), axis=axis)


def top_k(
    x: Tensor, k: Tensor | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """Always sort, which is also a right answer when `sorted` is 0."""
    rows = ops.move_axis(x, axis, -1)
    indices = ops.top_k(rows, k=dim_of(k), largest=bool(largest))
    values = ops.take_along(rows, indices, axis=-1)
    return ops.move_axis(values, -1, axis), ops.move_axis(indices, -1, axis)


def _ascending(x: Tensor) -> Tensor:
    return ops.top_k(x, k=x.size, largest=False)


def _sort_rows(rows: Tensor) -> Tensor:
    """Return the lexicographic order of a matrix's rows, by stable sorts from the last column."""
    count, width = rows.shape
    if width == 1:
        return _ascending(_flat(rows))

    def refine(done: Dim, order: Tensor) -> list[Tensor]:
        keys = ops.take(_flat(ops.narrow(rows, 1, width - 1 - done, 1)), order, axis=0)
        return [ops.take(order, _ascending(keys), axis=0)]

    return ops.loop(width, [ops.iota(count)], refine)[0]


def unique(x: Tensor, *, sorted: int, axis: int | None = None) -> tuple[Tensor, ...]:
    x, axis = (_flat(x), 0) if axis is None else (x, ops.axis_of(axis, x.rank))
    length = x.shape[axis]
    rows = ops.view(ops.move_axis(x, axis, 0), (length, dims.product(ops.with_dim(x.shape, axis))))
    order, rank = _sort_rows(rows), ops.iota(length)
    row = ops.take(rows, order, axis=0)
    before = ops.take(row, ops.apply("maximum", rank - 1, 0), axis=0)
    both_nan = ~(ops.apply("equal", row, row) | ops.apply("equal", before, before))
    repeats = ops.reduce(ops.apply("equal", row, before) | both_nan, kind="min", axes=[1])
    is_first = ~_flat(repeats) | (rank < 1)
    starts = _true_positions(is_first)
    count = starts.size
    firsts = ops.take(order, starts, axis=0)
    counts = ops.narrow(ops.concat(starts, constant([length], INT64), axis=0), 0, 1, count) - starts
    group = ops.cumulate(ops.cast(is_first, INT64), kind="sum", axis=0) - 1
    if not sorted:
        by_appearance = _ascending(firsts)
        firsts, counts = (ops.take(values, by_appearance, axis=0) for values in (firsts, counts))
        group = ops.take(_placed(ops.iota(count), by_appearance, count), group, axis=0)
    return ops.take(x, firsts, axis=axis), firsts, _placed(group, order, length), counts


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None = None,
    overlap: Tensor | None = None,
    minimum_score: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    one_of("center_point_box", center_point_box, 0, 1)
    if boxes.rank != 3 or scores.rank != 3:
        raise Unsupported(f"boxes {boxes} and scores {scores} must have rank 3")
    batch, classes, count = scores.shape
    boxes = ops.reshape(boxes, (batch, 1, count, 4))
    a, b = ops.narrow(boxes, 3, 0, 2), ops.narrow(boxes, 3, 2, 2)
    if center_point_box:  # A box of negative width stays inside out, and overlaps nothing.
        corners = ops.concat(a - b / 2, a + b / 2, axis=3)
    else:
        corners = ops.concat(ops.apply("minimum", a, b), ops.apply("maximum", a, b), axis=3)
    order = ops.top_k(scores, k=count, largest=True)
    ranked = ops.take_along(
        corners, ops.stretch(ops.unsqueeze(order, 3), (*order.shape, 4)), axis=2
    )
    candidates = ops.full(scores.shape, True, BOOL)
    if minimum_score is not None:
        candidates = ops.take_along(scores, order, axis=2) > scalar(minimum_score)
    kept = ops.suppress(
        ops.view(ranked, (batch * classes, count, 4)),
        ops.view(candidates, (batch * classes, count)),
        constant(0, boxes.dtype) if overlap is None else scalar(overlap),
        constant(0, INT64) if limit is None else scalar(limit),
    )
    found = _true_positions(kept)
    image, label, _ = _coordinates(found, scores.shape)
    return _stack([image, label, ops.take(_flat(order), found, axis=0)], 1)


CONVERTERS: Table = {
    "Compress": compress,
    "NonMaxSuppression": non_max_suppression,
    "NonZero": non_zero,
    "TopK": top_k,
    "Unique": unique,
}
