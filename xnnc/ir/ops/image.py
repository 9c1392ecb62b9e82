"""Composite operators on [N, H, W, C] images."""

from collections.abc import Sequence

import numpy as np

from xnnc.core.errors import Unsupported
from xnnc.ir import dims
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import FLOAT64, FLOATS, INT32, INT64, NUMBERS, working_type
from xnnc.ir.graph import Tensor, constant
from xnnc.ir.ops.control import check, composite, require_dtype, same_dim
from xnnc.ir.ops.elementwise import apply, cast, where
from xnnc.ir.ops.indexing import take
from xnnc.ir.ops.movement import iota, strided_slice, transpose, view, with_dim
from xnnc.ir.ops.reduction import arg_reduce, reduce

RESIZE_MODES = ("half_pixel", "align_corners", "asymmetric")


def _require_image(x: Tensor, *window: int) -> None:
    if x.rank != 4:
        raise Unsupported(f"expected an image of rank 4, not {x}")
    if any(length < 1 for length in window):
        raise Unsupported("block and window sizes must be positive")


def _require_multiple(length: Dim, factor: int) -> None:
    divides = dims.equal(dims.mod(length, factor), 0)
    check(condition=divides, message="length {} is not a multiple of {}", values=(length, factor))


def _as_real(dim: Dim) -> Tensor:
    return cast(constant(dim, INT64), FLOAT64)


def source_coordinates(old: Dim, new: Dim, mode: str) -> Tensor:
    """Return where each of `new` pixels lies among `old` ones."""
    pixels = cast(iota(new), FLOAT64)
    if mode == "align_corners":
        return pixels * _as_real(old - 1) / _as_real(dims.maximum(new - 1, 1))
    if mode == "half_pixel":
        return apply("maximum", (pixels + 0.5) * _as_real(old) / _as_real(new) - 0.5, 0)
    return pixels * _as_real(old) / _as_real(new)


def _interpolate(x: Tensor, axis: int, length: Dim, mode: str) -> Tensor:
    if length == x.shape[axis]:
        return x
    last = _as_real(x.shape[axis] - 1)
    position = apply("minimum", source_coordinates(x.shape[axis], length, mode), last)
    below = apply("floor", position)
    above = apply("minimum", below + 1, last)
    weight = view(cast(position - below, x.dtype), with_dim((1,) * x.rank, axis, length))
    first, second = (take(x, cast(pixel, INT64), axis=axis) for pixel in (below, above))
    return first * (1 - weight) + second * weight


def resize_bilinear(x: Tensor, *, size: tuple[Dim, Dim], mode: str) -> Tensor:
    """Resample to `size` (height, width), scaling coordinates by the ratio of the sizes."""
    _require_image(x)
    require_dtype("bilinear resizing", FLOATS, x)
    assert mode in RESIZE_MODES
    size = (dims.as_dim(size[0]), dims.as_dim(size[1]))
    for old, new in zip(x.shape[1:3], size, strict=True):
        possible = dims.maximum(dims.less(0, old), dims.equal(new, 0))
        check(condition=possible, message="cannot resize an empty axis to {}", values=(new,))

    def definition(image: Tensor) -> Tensor:
        rows = _interpolate(cast(image, working_type(x.dtype)), 1, size[0], mode)
        return cast(_interpolate(rows, 2, size[1], mode), x.dtype)

    if size == x.shape[1:3]:
        return x
    return composite("resize_bilinear", [x], definition, size=size, mode=mode)[0]


def depth_to_space(x: Tensor, *, block: int) -> Tensor:
    """Spread each pixel's channels, read as [block, block, C], over a square of pixels."""
    _require_image(x, block)
    _require_multiple(x.shape[3], block * block)
    batch, height, width, depth = *x.shape[:3], x.shape[3] // (block * block)

    def definition(image: Tensor) -> Tensor:
        squares = view(image, (batch, height, width, block, block * depth))
        rows = transpose(squares, (0, 1, 3, 2, 4))
        return view(rows, (batch, height * block, width * block, depth))

    return x if block == 1 else composite("depth_to_space", [x], definition, block=block)[0]


def space_to_depth(x: Tensor, *, block: int) -> Tensor:
    """Undo `depth_to_space`."""
    _require_image(x, block)
    _require_multiple(x.shape[1], block)
    _require_multiple(x.shape[2], block)
    batch, height, width, depth = x.shape[0], x.shape[1] // block, x.shape[2] // block, x.shape[3]

    def definition(image: Tensor) -> Tensor:
        rows = view(image, (batch, height, block, width, block * depth))
        squares = transpose(rows, (0, 1, 3, 2, 4))
        return view(squares, (batch, height, width, block * block * depth))

    return x if block == 1 else composite("space_to_depth", [x], definition, block=block)[0]


def argmax_pool(x: Tensor, *, window: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return the maximum of each whole tile, and its int32 position there: column * rows + row.

    Ties go to the first in reading order. In a tile that has a NaN, any position may be given.
    """
    rows, columns = map(int, window)
    _require_image(x, rows, columns)
    require_dtype("max pooling", NUMBERS, x)
    batch, height, width, depth = x.shape[0], x.shape[1] // rows, x.shape[2] // columns, x.shape[3]

    def definition(image: Tensor) -> tuple[Tensor, Tensor]:
        whole = (batch, height * rows, width * columns, depth)
        tiles = strided_slice(image, (0,) * 4, (1,) * 4, whole)
        tiles = transpose(
            view(tiles, (batch, height, rows, width, columns, depth)), (0, 1, 3, 2, 4, 5)
        )
        tiles = view(tiles, (batch, height, width, rows * columns, depth))
        winner = cast(arg_reduce(tiles, kind="max", axis=3), INT32)
        positions = winner % columns * rows + winner / columns
        shape = (batch, height, width, depth)
        return view(reduce(tiles, kind="max", axes=[3]), shape), view(positions, shape)

    values, positions = composite("argmax_pool", [x], definition, window=(rows, columns))
    return values, positions


def unpool(values: Tensor, positions: Tensor, *, window: Sequence[int]) -> Tensor:
    """Put each value in a tile of zeros. Positions are as `argmax_pool` gives them: in range."""
    rows, columns = map(int, window)
    _require_image(values, rows, columns)
    _require_image(positions)
    require_dtype("a position", frozenset([INT32]), positions)
    pairs = zip(values.shape, positions.shape, strict=True)
    shape = tuple(same_dim(a, b, "the shapes of values and positions") for a, b in pairs)
    batch, height, width, depth = shape
    slots = np.arange(rows * columns, dtype=INT32).reshape(columns, rows).T

    def definition(maxima: Tensor, places: Tensor) -> Tensor:
        spread = (batch, height, 1, width, 1, depth)
        chosen = apply("equal", view(places, spread), slots.reshape(rows, 1, columns, 1))
        tiles = where(chosen, view(maxima, spread), 0)
        return view(tiles, (batch, height * rows, width * columns, depth))

    operands = [view(values, shape), view(positions, shape)]
    return composite("unpool", operands, definition, window=(rows, columns))[0]
