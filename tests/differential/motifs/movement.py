"""Operators that move, copy or index elements, and arithmetic on shapes."""

import math

import numpy as np
import onnx

from tests.differential.builder import FLOATS, NUMBERS, is_static, require, smallest
from tests.differential.motifs.elementwise import cast_to

_RANKS = range(1, 7)
_INT64 = np.iinfo(np.int64)


def reshape(g):
    x = g.pick(empty=False)
    kept = g.randint(0, x.rank)
    rest = x.shape[kept:]
    size, factors = math.prod(filter(is_static, rest)), []
    for _ in range(g.randint(0, 2)):
        factors.append(g.choice([d for d in range(1, min(size, 64) + 1) if size % d == 0]))
        size //= factors[-1]
    factors.insert(
        g.randint(0, len(factors)), size if all(map(is_static, rest)) and g.chance(0.5) else -1
    )
    leading = [dim if is_static(dim) and g.chance(0.5) else 0 for dim in x.shape[:kept]]
    require(len(leading + factors) <= 6)
    g.add("Reshape", x, leading + factors)


def flatten(g):
    x = g.pick(ranks=_RANKS)
    g.add("Flatten", x, axis=g.choice([None, x.rank, g.axis(x), g.axis(x)]))


def squeeze(g):
    x = g.pick(ranks=_RANKS)
    axes = [g.axis(x, lambda dim: dim == 1)]
    # With no axes, a dynamic dimension would decide the rank.
    g.add("Squeeze", x, axes=g.maybe(axes, 0.7) if g.runs == 1 else axes)


def unsqueeze(g):
    x, count = g.pick(ranks=range(5)), g.randint(1, 2)
    rank = x.rank + count
    g.add("Unsqueeze", x, axes=[g.spell(axis, rank) for axis in g.sample(range(rank), count)])


def transpose(g):
    x = g.pick(ranks=range(2, 7))
    g.add("Transpose", x, perm=g.maybe(g.sample(range(x.rank), x.rank), 0.9))


def slice_(g):
    x = g.pick(ranks=_RANKS)
    axes = g.axes(x.rank)[:3]
    steps = [g.choice([1, 1, 1, 2, 3, -1, -1, -2]) if g.opset >= 10 else 1 for _ in axes]

    def bounds(axis, step):
        size = smallest(x.shape[axis])
        low, high = sorted(g.randint(0, size) for _ in range(2))
        if step > 0:
            start = g.choice([0, low, low - size - 1])
            return start, g.choice([high + 1, high - size - 1, _INT64.max, _INT64.max])
        return g.choice([-1, high, _INT64.max]), g.choice([low - size - 1, -_INT64.max])

    starts, ends = map(list, zip(*map(bounds, axes, steps), strict=True))
    y = g.add("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps)
    require(x.is_empty or not y.is_empty or g.chance(0.15))


def concat(g):
    x = g.pick(ranks=_RANKS)
    axis, parts = g.axis(x), [x]
    for _ in range(g.choice([0, 1, 1, 1, 2, 4])):
        shape = list(x.shape)
        shape[axis] = g.dynamic(g.size) if g.chance(0.95) else 0
        parts.append(g.choice([x, g.like(x), g.weight(shape, x.dtype, as_input=0.5)]))
    g.add("Concat", *g.sample(parts, len(parts)), axis=axis)


def split(g):
    x = g.pick(ranks=_RANKS, empty=False)
    axis, count = g.axis(x, lambda dim: smallest(dim) > 1), g.randint(2, 4)
    size = x.shape[axis]
    if is_static(size) and size >= count and g.chance(0.6):
        cuts = [0, *sorted(g.sample(range(1, size), count - 1)), size]
        g.add("Split", x, axis=axis, split=np.diff(cuts).tolist(), outputs=count)
    else:
        g.add("Split", x, axis=axis, num_outputs=count, outputs=count)


def pad(g):
    x = g.pick(NUMBERS, _RANKS, empty=False)
    mode = g.choice([None, "constant", "edge", "reflect", "wrap"][: 5 if g.opset >= 19 else 4])
    axes = g.maybe(g.axes(x.rank)) if g.opset >= 18 else None
    sizes = [smallest(x.shape[axis]) for axis in axes or range(x.rank)]
    constant = mode in (None, "constant")

    def amount(size):
        if constant:
            return -1 if size > 2 and g.chance(0.1) else g.choice([0, 0, 1, 2, 3])
        return g.choice([0, g.randint(0, min(size - (mode == "reflect"), 3))])

    value = g.maybe(float(g.randint(1, 5))) if constant else None
    pads = list(map(amount, sizes * 2))
    g.add("Pad", x, pads=pads, mode=mode, axes=axes, value=value, constant_value=value)


def tile(g):
    x = g.pick(ranks=_RANKS)
    g.add("Tile", x, [g.choice([1, 1, 2, 3]) for _ in x.shape])


def expand(g):
    x = g.pick(ranks=range(6))
    shape = [g.size() if dim == 1 else dim if is_static(dim) else 1 for dim in x.shape]
    g.add("Expand", x, [g.randint(1, 3)] * g.chance(0.4) + g.broadcastable(shape))


def triangle(g):
    x = g.pick(ranks=range(2, 6))
    g.add("Trilu", x, k=g.maybe(g.randint(-3, 3)), upper=g.flag())


def reverse_sequence(g):
    x, time = g.pick(ranks=range(2, 5), empty=False), g.randint(0, 1)
    lengths = g.input([x.shape[1 - time]], "int64", between=(1, smallest(x.shape[time]) + 1))
    g.add("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


def _indices(g, shape, dim):
    size = smallest(dim)
    require(size)
    lowest = -size if g.opset >= 11 else 0
    return g.weight(shape, g.choice(["int32", "int64"]), as_input=0.5, between=(lowest, size))


def gather(g):
    x = g.pick(ranks=range(1, 6))
    axis = g.axis(x)
    g.add("Gather", x, _indices(g, g.shape(g.randint(0, 2)), x.shape[axis]), axis=axis)


def gather_elements(g):
    x = g.pick(ranks=_RANKS, empty=False)
    axis = g.axis(x)
    shape = [g.choice([dim, dim, g.randint(1, smallest(dim))]) for dim in x.shape]
    shape[axis] = g.size()
    g.add("GatherElements", x, _indices(g, shape, x.shape[axis]), axis=axis)


def gather_nd(g):
    x = g.pick(ranks=_RANKS, empty=False)
    batch = g.randrange(x.rank) if g.opset >= 12 and g.chance(0.3) else 0
    depth = g.randint(1, x.rank - batch)
    size = min(map(smallest, x.shape[batch : batch + depth]))
    shape = [*x.shape[:batch], *g.shape(g.randint(0, 1)), depth]
    indices = g.weight(shape, "int64", as_input=0.5, between=(-size, size))
    g.add("GatherND", x, indices, batch_dims=batch or None)


def scatter(g):
    x = g.pick(NUMBERS, _RANKS, empty=False)
    sizes = list(map(smallest, x.shape))
    known = ["add", "mul"] * (g.opset >= 16) + ["max", "min"] * (g.opset >= 18)
    reduction = g.choice([None, None, *known])
    axis = g.axis(x) if g.chance(0.5) else None
    # With no reduction, a repeated index would leave the result open.
    size = sizes[axis or 0]
    places = (g.choices if reduction else g.sample)(range(size), k=g.randint(1, size))
    if axis is None:
        updates = g.weight([len(places), *x.shape[1:]], x.dtype, as_input=0.7)
        g.add("ScatterND", x, np.int64(places)[:, None], updates, reduction=reduction)
        return
    shape = [g.randint(1, size) for size in sizes]
    shape[axis] = 1
    along = np.moveaxis(np.reshape(places, [-1] + [1] * (x.rank - 1)), 0, axis)
    indices = (g.draw(shape, "int64") + along) % size
    updates = g.weight(indices.shape, x.dtype, as_input=0.7)
    if g.opset < 11:
        g.add("Scatter", x, indices, updates, axis=axis)
    else:
        g.add("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)


def one_hot(g):
    x = g.pick(["int64"], range(4))
    require(g.opset >= 11)
    g.add("OneHot", x, g.size(), np.float32([-1, 2]), axis=g.maybe(g.randint(0, x.rank)))


def data_dependent_shape(g):
    x = g.pick((*FLOATS, "int64"), _RANKS)
    if g.chance(0.5):
        y = g.add("NonZero", g.add("Greater", x, 0.0), reusable=False)
    else:
        axis = g.axis(x)
        y = g.add("Compress", x, g.input([x.shape[axis]], "bool"), axis=axis, reusable=False)
    if g.chance(0.5):
        g.add("Add", y, y, reusable=False)


def _dimension(g, x, axis):
    """Return one dimension as a vector of length 1, in any of the ways that exporters do."""
    if g.opset >= 15 and g.chance(0.4):
        return g.add("Shape", x, start=axis, end=axis + 1, reusable=False)
    shape = g.add("Shape", x, reusable=False)
    if g.chance(0.5):
        return g.add("Slice", shape, starts=[axis], ends=[axis + 1], reusable=False)
    return g.add("Unsqueeze", g.add("Gather", shape, axis, reusable=False), axes=[0])


def computed_shape(g):
    x = g.pick(ranks=range(1, 6), empty=False)
    axis = g.randrange(x.rank)
    size = _dimension(g, x, axis)
    match g.randrange(6):
        case 0:
            g.add("Reshape", x, g.add("Concat", *g.sample([size, [-1]], 2), axis=0))
        case 1:
            half = g.add("Div", g.add("Add", size, [1]), [2])
            g.add("Slice", x, starts=[0], ends=half, axes=[axis])
        case 2:
            positions = g.add("Range", 0, g.add("Squeeze", size, axes=[0]), g.randint(1, 2))
            g.add("Gather", x, positions, axis=axis)
        case 3:
            fill = onnx.numpy_helper.from_array(np.ones(1, x.dtype))
            shape = g.add("Shape", x, reusable=False)
            g.add("Concat", x, g.add("ConstantOfShape", shape, value=fill), axis=axis)
        case 4:
            g.add("Expand", x, g.add("Concat", size, [1] * x.rank, axis=0))
        case 5:
            g.add("Div", x, cast_to(g, g.choice([size, g.add("Size", x)]), x.dtype))


MOTIFS = {
    reshape: 5,
    flatten: 1,
    squeeze: 2,
    unsqueeze: 1,
    transpose: 5,
    slice_: 5,
    concat: 4,
    split: 3,
    pad: 4,
    tile: 1,
    expand: 2,
    triangle: 1,
    reverse_sequence: 1,
    gather: 3,
    gather_elements: 1,
    gather_nd: 1,
    scatter: 2,
    one_hot: 1,
    data_dependent_shape: 1,
    computed_shape: 5,
}
