"""Rules for operators that only move elements."""

from collections.abc import Sequence

from xnnc.core.errors import Unsupported
from xnnc.ir import dims
from xnnc.ir.dims import Dim, Shape
from xnnc.ir.graph import Tensor
from xnnc.ir.ops import with_dim
from xnnc.xnn_target.calls import Sizes, define, fixed, sizes_or_zero

_MOST_CONCATENATED = 5


def transpose(x: Tensor, *, perm: tuple[int, ...]) -> Tensor:
    shape = tuple(x.shape[axis] for axis in perm)
    return define("static_transpose", [x], shape, num_dims=x.rank, perm=Sizes(perm))


def strided_slice(x: Tensor, *, starts: Shape, steps: Shape, shape: Shape) -> Tensor:
    if any(step != 1 for step in steps):
        raise Unsupported(f"steps {list(steps)} are not all 1")
    for whole, part in zip(x.shape, shape, strict=True):
        if part != whole:
            fixed((part,), "the length of a slice")
    offsets = Sizes(fixed(starts, "the start of a slice"))
    sizes = sizes_or_zero(shape)
    return define("static_slice", [x], shape, num_dims=x.rank, offsets=offsets, sizes=sizes)


def concat(*parts: Tensor, axis: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if len(parts) > _MOST_CONCATENATED:
        starts = range(0, len(parts), _MOST_CONCATENATED)
        groups = [concat(*parts[start : start + _MOST_CONCATENATED], axis=axis) for start in starts]
        return concat(*groups, axis=axis)
    shape = with_dim(parts[0].shape, axis, dims.total(part.shape[axis] for part in parts))
    return define(f"concatenate{len(parts)}", parts, shape, axis=axis)


def pad(x: Tensor, value: Tensor, *, pads: Sequence[tuple[Dim, Dim]]) -> Tensor:
    if value.scalar is None:
        raise Unsupported("the padding value is not a constant")
    before, after = (fixed(side, "the padding") for side in zip(*pads, strict=True))
    return define(
        "static_constant_pad",
        [x],
        tuple(map(dims.total, zip(before, x.shape, after, strict=True))),
        pre_paddings=Sizes(before),
        post_paddings=Sizes(after),
        padding_value=float(value.scalar),
    )


def depth_to_space(x: Tensor, *, block: int) -> Tensor:
    batch, height, width, channels = x.shape
    shape = (batch, height * block, width * block, channels // block**2)
    return define("depth_to_space_2d", [x], shape, block_size=block)


def space_to_depth(x: Tensor, *, block: int) -> Tensor:
    batch, height, width, channels = x.shape
    shape = (batch, height // block, width // block, channels * block**2)
    return define("space_to_depth_2d", [x], shape, block_size=block)
