"""Walks several row-major tensors together, in as few loops as their strides allow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xnnc.ir import dims
from xnnc.ir.dims import Dim


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # One for each tensor.


def strides_of(shape: Sequence[int]) -> list[int]:
    """Return the strides of a dense tensor. They are 0 where it broadcasts."""
    return [math.prod(shape[axis + 1 :]) * (length > 1) for axis, length in enumerate(shape)]


def merge_axes(shape: Sequence[int], *strides: Sequence[int]) -> list[Axis]:
    """Drop axes of length 1, and join those that follow on in every tensor. One always remains."""
    axes: list[Axis] = []
    for length, *steps in zip(shape, *strides, strict=True):
        if length == 1:
            continue
        follows_on = axes and axes[-1].strides == tuple(step * length for step in steps)
        axes.append(Axis(length * (axes.pop().length if follows_on else 1), tuple(steps)))
    return axes or [Axis(1, (1,) * len(strides))]


def offset(axes: Sequence[Axis], index: Sequence[Dim], tensor: int) -> Dim:
    return dims.total(at * axis.strides[tensor] for axis, at in zip(axes, index, strict=True))
