"""Rules for operators along whole axes."""

from xnnc.core.errors import Unsupported
from xnnc.ir.dims import Shape
from xnnc.ir.graph import Tensor
from xnnc.xnn_target.calls import Sizes, define


def reduce(x: Tensor, *, kind: str, axes: tuple[int, ...], keep_dims: bool = True) -> Tensor:
    if kind not in ("sum", "mean"):
        raise Unsupported(f"XNNPACK reduces by sum and mean, not {kind}")
    kept: Shape = (1,) if keep_dims else ()
    shape = tuple(n for axis, dim in enumerate(x.shape) for n in (kept if axis in axes else [dim]))
    return define(
        "static_reduce",
        [x],
        shape,
        type=f"xnn_reduce_{kind}",
        num_axes=len(axes),
        axes=Sizes(axes),
        flags="XNN_FLAG_KEEP_DIMS" if keep_dims else 0,
    )


def softmax(x: Tensor, *, axis: int) -> Tensor:
    if axis != x.rank - 1:
        raise Unsupported(f"axis {axis} of a rank-{x.rank} input is not the last axis")
    return define("softmax", [x], x.shape)
