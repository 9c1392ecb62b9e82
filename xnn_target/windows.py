"""Sliding windows in the only form that XNNPACK has: two axes, and fixed padding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from xnnc.core.errors import Unsupported
from xnnc.ir import dims
from xnnc.ir.dims import Dim, Shape
from xnnc.ir.dtypes import FLOATS
from xnnc.ir.graph import Tensor
from xnnc.ir.ops.nn import Pads
from xnnc.xnn_target.calls import Sizes, define, fixed, reshape
from xnnc.xnn_target.reduction import reduce


@dataclass(frozen=True)
class Axis:
    """How a window moves along one axis. The default leaves the axis alone."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: Dim) -> Dim:
        """Return how many positions the window has in `length` elements."""
        return (self.before + length + self.after - self.span) // self.stride + 1


@dataclass(frozen=True)
class Window:
    """A window on an image. Its properties are in the order of XNNPACK's parameters."""

    rows: Axis = Axis()
    columns: Axis = Axis()

    @classmethod
    def of(cls, size: Shape, strides: Sequence[int], dilations: Sequence[int], pads: Pads) -> Self:
        """Read an operator's attributes. A window with one axis moves along a single row."""
        if len(size) > 2:
            raise Unsupported(f"XNNPACK's windows have one or two axes, not {len(size)}")
        axes = [
            Axis(int(length), stride, dilation if length != 1 else 1, *fixed(pad, "the padding"))
            for length, stride, dilation, pad in zip(size, strides, dilations, pads, strict=True)
        ]
        return cls(*[Axis(), *axes][-2:])

    @property
    def axes(self) -> tuple[Axis, Axis]:
        return self.rows, self.columns

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @property
    def strides(self) -> tuple[int, int]:
        return self.rows.stride, self.columns.stride

    @property
    def dilations(self) -> tuple[int, int]:
        return self.rows.dilation, self.columns.dilation

    @property
    def padding(self) -> tuple[int, int, int, int]:
        return self.rows.before, self.columns.after, self.rows.after, self.columns.before

    @property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        return {
            "padding": self.padding,
            "window": self.size,
            "stride": self.strides,
            "dilation": self.dilations,
        }

    @property
    def area(self) -> int:
        return self.rows.size * self.columns.size

    @property
    def unpadded(self) -> "Window":
        return Window(*(replace(axis, before=0, after=0) for axis in self.axes))

    def require_pixels(self, image: Tensor) -> None:
        for axis, length in zip(self.axes, image.shape[1:3], strict=True):
            # With less padding than this, the model's own check has ruled out an empty axis.
            if axis.before + axis.after >= axis.span and dims.bounds(length)[0] < 1:
                raise Unsupported(f"length {length} may be 0, and XNNPACK cannot pad an empty axis")

    def result_shape(self, image: Tensor, channels: Dim) -> Shape:
        self.require_pixels(image)
        batch, height, width, _ = image.shape
        return batch, self.rows.count(height), self.columns.count(width), channels


def channels_of(image: Tensor) -> int:
    return fixed(image.shape[-1:], "the number of channels")[0]


def on_image(x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of images to an image, or to [N, W, C] as an image of one row."""
    if x.rank == 4:
        return function(x)
    batch, width, channels = x.shape
    row = (batch, 1, width, channels)
    if dims.is_static(batch) or dims.is_static(width):
        result = function(reshape(x, shape=row))
        return reshape(result, shape=(batch, *result.shape[2:]))
    if x.dtype not in FLOATS:
        raise Unsupported(f"XNNPACK cannot make an image of {x}, which has two dynamic axes")
    # A reshape infers only one dimension, and a sum is the only other way to drop an axis.
    result = function(define("static_expand_dims", [x], row, num_axes=1, axes=Sizes((1,))))
    return reduce(result, kind="sum", axes=(1,), keep_dims=False)
