"""What the products with integer weights share: the layout of weights, and limits on sums."""

import numpy as np

from xnnc.core.errors import Unsupported
from xnnc.ir.dtypes import FLOAT32, FLOAT64
from xnnc.ir.graph import Array, Node, Tensor
from xnnc.xnn_target.calls import UNBOUNDED, Bounds, define
from xnnc.xnn_target.windows import Window


def window_of(core: Node) -> Window:
    attrs = core.attrs
    return Window.of(
        core.inputs[1].shape[1:-1], attrs["strides"], attrs["dilations"], attrs["pads"]
    )


def by_channel(core: Node, values: Array) -> Array:
    """Lay weights out as XNNPACK takes them: [N, K], or [O, rows, columns, C / groups]."""
    if core.op != "matmul":
        return values.reshape(len(values), *window_of(core).size, -1)
    if values.ndim > 2:
        raise Unsupported("XNNPACK multiplies by one matrix of integer weights, not by a batch")
    return values.T


def largest_sums(values: Array) -> Array:
    """Return a bound for each channel's sum of products with 8-bit numbers."""
    sums: Array = np.abs(values.astype(FLOAT32)).reshape(len(values), -1).sum(1, FLOAT64)
    return sums * 255


def require_int32(largest: Array) -> None:
    if not (largest < 2**31 - 1).all():
        raise Unsupported(f"a sum could reach {largest.max():.3g}, which overflows 32 bits")


def fully_connected(x: Tensor, *operands: Tensor, bounds: Bounds = UNBOUNDED) -> Tensor:
    shape = (*x.shape[:-1], operands[0].shape[0])
    return define("fully_connected", [x, *operands], shape, bounds=bounds)
