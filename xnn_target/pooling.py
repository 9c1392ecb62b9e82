"""Rules for pooling and resizing.

XNNPACK's pooling kernels drop NaN on x86, and its depthwise convolutions do not. So a sum over a
window is a convolution, and the other kinds add one that is NaN where theirs should be.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from xnnc.core.errors import Unsupported
from xnnc.ir import dims
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import INT32
from xnnc.ir.graph import Tensor, constant, emit_many
from xnnc.ir.ops.nn import Pads
from xnnc.xnn_target.calls import Bounds, binary, convert, define, fixed, nan_marks, unary
from xnnc.xnn_target.convolution import convolve
from xnnc.xnn_target.matrix import bias_or_zeros
from xnnc.xnn_target.movement import pad, transpose
from xnnc.xnn_target.reduction import reduce
from xnnc.xnn_target.windows import Axis, Window, channels_of, on_image

_LARGEST_DEPTHWISE_WINDOW = 25  # Beyond it, XNNPACK convolves one channel at a time.
_LONGEST_RESIZED_AXIS = 2**24 - 1

_RESIZE_FLAGS = {
    "half_pixel": 0,
    "align_corners": "XNN_FLAG_ALIGN_CORNERS",
    "asymmetric": "XNN_FLAG_TENSORFLOW_LEGACY_MODE",
}


def pool(
    x: Tensor,
    *,
    kind: str,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
) -> Tensor:
    plane = Window.of(tuple(window), strides, dilations, pads)
    if kind == "max":
        return on_image(x, partial(_max_pool, window=plane, is_bounded=_is_bounded(x)))
    if tuple(window) == x.shape[1:-1] and not any(plane.padding):
        return reduce(x, kind=kind, axes=tuple(range(1, x.rank - 1)))
    if kind == "mean" and any(plane.padding):
        return on_image(x, partial(_average_pool, window=plane))
    return on_image(x, partial(_window_sums, window=plane, kind=kind))


def _window_sums(
    image: Tensor,
    window: Window,
    kind: str,
    bounds: Bounds = Bounds(),  # noqa: B008  It is immutable.
) -> Tensor:
    """Return the sum or mean of each window, with padding counted as zeros."""
    if window.area > _LARGEST_DEPTHWISE_WINDOW and min(window.size) > 1:
        rows = _window_sums(image, Window(rows=window.rows), kind)
        return _window_sums(rows, Window(columns=window.columns), kind, bounds)
    channels, weight = channels_of(image), 1 / window.area if kind == "mean" else 1
    filters = constant(np.full((channels, *window.size, 1), weight, image.dtype))
    return convolve(image, filters, bias_or_zeros(None, filters), window, channels, bounds)


def _is_bounded(x: Tensor) -> bool:
    """Say whether `x` is known not to hold infinities of both signs, as after a ReLU."""
    source = x.producer
    return bool(source and source.op == "clamp" and any(map(math.isfinite, source.attrs.values())))


def _with_nans_of(result: Tensor, image: Tensor, window: Window, *, is_bounded: bool) -> Tensor:
    """Make `result` NaN for each window that has a NaN, or whose mean is NaN if `is_bounded`."""
    source = image if is_bounded else nan_marks(image)
    return binary("add", result, _window_sums(source, window, "mean", Bounds(0, 0)))


def _max_pool(image: Tensor, window: Window, *, is_bounded: bool) -> Tensor:
    if window.area == 1 or any(axis.stride > axis.size for axis in window.axes):
        raise Unsupported(
            f"XNNPACK needs a window of several elements, and no longer strides: "
            f"not {list(window.size)} and {list(window.strides)}"
        )
    padded, inner = image, window
    # XNNPACK pads by repeating a pixel, which is then not always one of the window's.
    if any(window.padding) and (
        window.dilations != (1, 1) or any(max(a.before, a.after) >= a.size for a in window.axes)
    ):
        pads = [(0, 0), *((axis.before, axis.after) for axis in window.axes), (0, 0)]
        padded = pad(image, constant(-math.inf, image.dtype), pads=pads)
        inner = Window(*(replace(axis, before=0, after=0) for axis in window.axes))
    maxima = define(
        "max_pooling_2d",
        [padded],
        window.result_shape(image, image.shape[3]),
        padding=inner.padding,
        window=inner.size,
        stride=inner.strides,
        dilation=inner.dilations,
        bounds=Bounds(),
    )
    return _with_nans_of(maxima, image, window, is_bounded=is_bounded)


def _average_pool(image: Tensor, window: Window) -> Tensor:
    if window.dilations != (1, 1):
        raise Unsupported(
            f"XNNPACK cannot average with dilations {list(window.dilations)} and pads"
        )
    if any(max(axis.before, axis.after) >= axis.size for axis in window.axes):
        raise Unsupported(f"a window of {list(window.size)} can lie wholly in the padding")
    shape, rows = window.result_shape(image, image.shape[3]), window.rows
    # XNNPACK has one table for the rows that reach the top padding, and one for the bottom.
    top, bottom = (math.ceil(amount / rows.stride) for amount in (rows.before, rows.after))
    if max(top, bottom) > 1 and dims.bounds(shape[1])[0] < top + bottom:
        raise Unsupported(f"with height {image.shape[1]}, a window may be padded at both ends")
    means = define(
        "average_pooling_2d",
        [image],
        shape,
        padding=window.padding,
        window=window.size,
        stride=window.strides,
        bounds=Bounds(),
    )
    # Infinities of both signs make a mean NaN too.
    return _with_nans_of(means, image, window, is_bounded=True)


def _tiles(size: tuple[int, int]) -> Window:
    if size == (1, 1):
        raise Unsupported("XNNPACK needs a window of several elements, not [1, 1]")
    return Window(*(Axis(length, stride=length) for length in size))


def argmax_pool(x: Tensor, *, window: tuple[int, int]) -> tuple[Tensor, Tensor]:
    fixed(x.shape, "the shape")  # XNNPACK never resizes the positions.
    tiles, (rows, columns) = _tiles(window), window
    # XNNPACK breaks ties down the columns, and ONNX along the rows, so pool the transposed image.
    flip = partial(transpose, perm=(0, 2, 1, 3))
    flipped = flip(x)
    shape = _tiles((columns, rows)).result_shape(flipped, x.shape[3])
    parameters = {"padding": tiles.padding, "window": (columns, rows)}
    types = [(shape, x.dtype), (shape, INT32)]
    maxima, indices = emit_many("argmax_pooling_2d", [flipped], types, parameters)
    index = flip(convert(indices, x.dtype))  # row * columns + column
    row = unary("floor", binary("divide", index, columns))
    position = binary(
        "subtract", binary("multiply", index, rows), binary("multiply", row, tiles.area - 1)
    )
    maxima = _with_nans_of(flip(maxima), x, tiles, is_bounded=_is_bounded(x))
    return maxima, convert(position, INT32)


def unpool(values: Tensor, positions: Tensor, *, window: tuple[int, int]) -> Tensor:
    batch, height, width, _ = values.shape
    shape = (batch, height * window[0], width * window[1], channels_of(values))
    padding = _tiles(window).padding
    return define("unpooling_2d", [values, positions], shape, padding=padding, window=window)


def resize_bilinear(x: Tensor, *, size: tuple[Dim, Dim], mode: str) -> Tensor:
    new_size = fixed(size, "the new size")
    longest = max(length for length in (*x.shape[1:3], *size) if isinstance(length, int))
    if longest > _LONGEST_RESIZED_AXIS:
        raise Unsupported(f"length {longest} is over XNNPACK's limit for resizing, 2^24 - 1")
    shape = (x.shape[0], *size, channels_of(x))
    flags = _RESIZE_FLAGS[mode]
    return define("static_resize_bilinear_2d", [x], shape, new_size=new_size, flags=flags)
