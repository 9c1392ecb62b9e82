"""Sliding windows of any rank, as two lists: where each starts, and where its taps lie."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xnnc.hexagon_target.launches import shape_of
from xnnc.ir import ops
from xnnc.ir.graph import Array, Tensor, constant


def _lattice(counts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Array:
    """Return the flat positions in `shape` of points that are `steps` apart on each axis."""
    lines = (
        np.arange(count) * step * math.prod(shape[axis + 1 :])
        for axis, (count, step) in enumerate(zip(counts, steps, strict=True))
    )
    return functools.reduce(np.add.outer, lines)


@dataclass(frozen=True)
class Windows:
    """Both lists count pixels of an image that is padded in memory, so no kernel has a border."""

    origins: Array  # In the shape of the result, less its channels.
    taps: Array  # From an origin, in the shape of the window.

    @classmethod
    def over(cls, padded: Tensor, window: Sequence[int], attrs: Mapping[str, Any]) -> Self:
        batch, *lengths, _ = shape_of(padded)
        strides, dilations = attrs["strides"], attrs["dilations"]
        counts = [
            (length - (size - 1) * dilation - 1) // stride + 1
            for length, size, stride, dilation in zip(
                lengths, window, strides, dilations, strict=True
            )
        ]
        origins = _lattice([batch, *counts], [1, *strides], [batch, *lengths])
        return cls(origins, _lattice(window, dilations, lengths))


def pad_image(x: Tensor, value: int, pads: Sequence[tuple[int, int]], channels: int = 0) -> Tensor:
    """Pad the spatial axes, and add `channels` at the end of the last."""
    return ops.pad(x, constant(value, x.dtype), pads=[(0, 0), *pads, (0, channels)])
