"""Describes a graph's inputs and outputs as users see them."""

from collections.abc import Sequence

from xnnc.core.report import TensorInfo
from xnnc.ir.graph import Tensor


def describe_tensors(names: Sequence[str], tensors: Sequence[Tensor]) -> tuple[TensorInfo, ...]:
    return tuple(
        TensorInfo(name, t.dtype.name, tuple(d if isinstance(d, int) else str(d) for d in t.shape))
        for name, t in zip(names, tensors, strict=True)
    )
