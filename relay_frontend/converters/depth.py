"""Moves pixels between depth and space."""

from xnnc.ir import ops
from xnnc.ir.dims import Dim
from xnnc.ir.graph import Tensor
from xnnc.ir.ops import image
from xnnc.relay_frontend.arguments import (
    Table,
    choose,
)
from xnnc.relay_frontend.converters.windows import channels_first, channels_last


def _swap_channel_factors(x: Tensor, first: Dim, second: Dim) -> Tensor:
    """Read the channels of a channels-last image as [first, second], and transpose those."""
    split = ops.reshape(x, (*x.shape[:3], first, second))
    return ops.view(ops.move_axis(split, 3, 4), x.shape)


def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    x, area = channels_last(x), blocksize**2
    if choose("mode", mode, {"DCR": False, "CRD": True}):
        x = _swap_channel_factors(x, x.shape[-1] // area, area)
    return channels_first(image.depth_to_space(x, block=blocksize))


def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    result = image.space_to_depth(channels_last(x), block=blocksize)
    if choose("mode", mode, {"DCR": False, "CRD": True}):
        result = _swap_channel_factors(result, blocksize**2, x.shape[1])
    return channels_first(result)


CONVERTERS: Table = {"DepthToSpace": depth_to_space, "SpaceToDepth": space_to_depth}
