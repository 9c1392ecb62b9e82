"""Pooling and unpooling."""

from collections.abc import Sequence
from dataclasses import replace

from xnnc.core.errors import Unsupported
from xnnc.ir import dims, ops
from xnnc.ir.dtypes import FLOATS, INT64
from xnnc.ir.graph import Tensor, constant
from xnnc.ir.ops import image
from xnnc.relay_frontend.arguments import Table, clip, dims_of, positions, widen
from xnnc.relay_frontend.converters.indexing import linear_index, scatter_rows
from xnnc.relay_frontend.converters.windows import Window, channels_first, channels_last


def _pool(x: Tensor, kind: str, window: Window) -> Tensor:
    return channels_first(
        ops.pool(channels_last(x), kind=kind, window=window.sizes, **window.attrs)
    )


def _rounded(window: Window, ceil_mode: int, auto_pad: str) -> Window:
    """Apply `ceil_mode`. Automatic padding fixes the number of windows by itself."""
    return window.rounded_up() if ceil_mode and auto_pad in ("NOTSET", "") else window


def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str,
    count_include_pad: int,
    ceil_mode: int = 0,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
) -> Tensor:
    declared = Window.of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = _rounded(declared, ceil_mode, auto_pad)
    if count_include_pad:  # The declared padding counts; what ceil_mode adds to it does not.
        pairs = zip(window.pads, declared.pads, strict=True)
        counted = [(before, dims.minimum(after, limit)) for (before, after), (_, limit) in pairs]
        zero = constant(0, x.dtype)
        x = channels_first(ops.pad(channels_last(x), zero, pads=[(0, 0), *counted, (0, 0)]))
        rest = tuple((0, a[1] - b[1]) for a, b in zip(window.pads, counted, strict=True))
        if max(window.dilations) > 1:
            overhang = dims.total(after for _, after in rest)
            message = (
                "ONNX Runtime and ONNX's own tests disagree on the divisor of a dilated window "
                "that ceil_mode takes past the padding; pad explicitly instead"
            )
            ops.check(condition=dims.equal(overhang, 0), message=message)
        window = replace(window, lengths=x.shape[2:], pads=rest)
    return _pool(x, "mean", window)


def _powers(x: Tensor, p: int) -> Tensor:
    if p == 0:
        raise Unsupported("p must not be 0")
    if p == 2:
        return ops.apply("square", widen(x))
    return ops.apply("abs", widen(x)) if p == 1 else ops.apply("power", _powers(x, 1), p)


def _root(x: Tensor, p: int) -> Tensor:
    return x if p == 1 else ops.apply("sqrt", x) if p == 2 else ops.apply("power", x, 1 / p)


def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str,
    p: int,
    ceil_mode: int = 0,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
) -> Tensor:
    window = Window.of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    sums = _pool(_powers(x, p), "sum", _rounded(window, ceil_mode, auto_pad))
    return ops.cast(_root(sums, p), x.dtype)


def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str,
    ceil_mode: int = 0,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    outputs: int,
) -> Tensor | tuple[Tensor, Tensor]:
    window = Window.of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = _rounded(window, ceil_mode, auto_pad)
    if outputs == 1:
        return _pool(x, "max", window)
    if _is_tiling(window) and not storage_order:
        tile = window.sizes
        values, places = image.argmax_pool(channels_last(x), window=tile)
        return channels_first(values), _indices_of(places, tile, window.lengths)
    values = _pool(x, "max", window)
    return values, _with_planes(_find_maxima(x, values, window), window.lengths, storage_order)


def _is_tiling(window: Window) -> bool:
    """Say whether the windows are side by side on an image, with no padding or gaps."""
    plain = window.pads == ((0, 0), (0, 0)) and window.dilations == (1, 1)
    return plain and window.strides == window.sizes and 0 not in window.counts


def _indices_of(places: Tensor, tile: Sequence[int], lengths: dims.Shape) -> Tensor:
    """Turn `argmax_pool`'s positions into ONNX's, as one node that MaxUnpool can see through."""

    def definition(within: Tensor) -> Tensor:
        within = ops.cast(channels_first(within), INT64)
        row = positions(within, 2) * tile[0] + within % tile[0]
        column = positions(within, 3) * tile[1] + within / tile[0]
        return _with_planes(linear_index([row, column], lengths), lengths, column_major=False)

    return ops.composite("pool_indices", [places], definition, tile=tile, lengths=lengths)[0]


def _find_maxima(x: Tensor, maxima: Tensor, window: Window) -> Tensor:
    """Return the row-major position, within its plane, of each window's first maximum."""
    rank, taps = len(window.lengths), x
    coordinates, inside = [], constant(True)
    for axis in reversed(range(rank)):
        wanted = window.taps(axis)
        nearest = clip(wanted, 0, window.lengths[axis] - 1)
        taps = ops.take(taps, nearest, axis=2 + axis)
        shape = (*wanted.shape, *(1, 1) * (rank - 1 - axis))
        coordinates.append(ops.view(nearest, shape))
        inside &= ops.view(ops.apply("equal", wanted, nearest), shape)
    tap_axes = range(3, 2 + 2 * rank, 2)
    wins = ops.apply("equal", taps, ops.unsqueeze(maxima, *tap_axes))
    if x.dtype in FLOATS:
        wins |= ~ops.apply("equal", taps, taps)
    index = linear_index(coordinates[::-1], window.lengths)
    candidates = ops.where(wins & inside, index, dims.product(window.lengths))
    return ops.squeeze(ops.reduce(candidates, kind="min", axes=tap_axes), *tap_axes)


def _with_planes(index: Tensor, lengths: dims.Shape, column_major: int) -> Tensor:
    """Turn positions within a plane into positions within the whole tensor."""
    if column_major:
        coordinates = []
        for length in reversed(lengths):
            coordinates.append(index % length)
            index /= length
        index = linear_index(coordinates, lengths[::-1])
    batch, channels = positions(index, 0), positions(index, 1)
    return linear_index([batch, channels, index], [*index.shape[:2], dims.product(lengths)])


def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
) -> Tensor:
    window = Window.of(x.shape[2:], kernel_shape, strides, None, pads)
    axes = zip(window.lengths, window.strides, window.sizes, window.pads, strict=True)
    lengths = [(n - 1) * stride + size - pad[0] - pad[1] for n, stride, size, pad in axes]
    shape = (*x.shape[:2], *lengths) if output_shape is None else tuple(dims_of(output_shape))
    source = indices.producer
    pooled_here = source and source.op == "pool_indices" and indices.shape == x.shape
    if source and pooled_here and shape == (*x.shape[:2], *source.attrs["lengths"]):
        tiles = image.unpool(channels_last(x), source.inputs[0], window=source.attrs["tile"])
        rest = [(0, want - have) for want, have in zip(shape[2:], tiles.shape[1:3], strict=True)]
        return channels_first(ops.pad(tiles, constant(0, x.dtype), pads=[(0, 0), *rest, (0, 0)]))
    for length in shape:
        ops.check(condition=1 - dims.less(length, 0), message="the pads leave no output")
    size = dims.product(shape)
    rows = ops.check_index(ops.reshape(indices, x.shape), length=size)
    return ops.view(scatter_rows(ops.full((size, 1), 0, x.dtype), rows, x), shape)


def _over_space(x: Tensor, kind: str) -> Tensor:
    return ops.reduce(x, kind=kind, axes=range(2, x.rank))


def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return ops.cast(_root(_over_space(_powers(x, p), "sum"), p), x.dtype)


CONVERTERS: Table = {
    "AveragePool": average_pool,
    "GlobalAveragePool": lambda x: _over_space(x, "mean"),
    "GlobalLpPool": global_lp_pool,
    "GlobalMaxPool": lambda x: _over_space(x, "max"),
    "LpPool": lp_pool,
    "MaxPool": max_pool,
    "MaxUnpool": max_unpool,
}
