"""Transposed convolution, defined without multiplying by zeros, which would spread NaN.

The outputs at each offset within a stride (a phase) are a plain convolution of the input.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xnnc.ir import dims
from xnnc.ir.graph import Tensor, constant
from xnnc.ir.ops.control import composite
from xnnc.ir.ops.movement import concat, full, narrow, reshape, transpose, unsqueeze, view, with_dim
from xnnc.ir.ops.nn import Pads, conv, conv_operands, crop_or_pad, window_attrs


class _Axis(NamedTuple):
    size: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """The strides that the window covers."""
        return -(-self.span // self.stride)


def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
    groups: int,
) -> Tensor:
    """Spread each pixel of [N, *spatial, C] through `weights` [O, *window, C / groups].

    `pads` are cut from the full result; negative ones extend it.
    """
    operands = conv_operands(x, weights, bias, groups)
    attrs = window_attrs(x, weights.shape[1:-1], strides, dilations, pads)

    def definition(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        result = _spread(x, weights, groups, **attrs)
        return result if bias is None else result + bias

    return composite("conv_transpose", operands, definition, groups=groups, **attrs)[0]


def _spread(
    x: Tensor,
    weights: Tensor,
    groups: int,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
) -> Tensor:
    axes = list(map(_Axis, map(int, weights.shape[1:-1]), strides, dilations))
    if all(axis.dilation == 1 and axis.size % axis.stride == 0 for axis in axes):
        whole = _phases_as_channels(x, weights, groups, axes)
    else:
        whole = _phase_by_phase(x, weights, groups, axes, (), ())
    crops = [
        (-before, axis.span - axis.reach * axis.stride - after)
        for axis, (before, after) in zip(axes, pads, strict=True)
    ]
    return crop_or_pad(whole, constant(0, x.dtype), [(0, 0), *crops, (0, 0)])


def _phases_as_channels(x: Tensor, weights: Tensor, groups: int, axes: Sequence[_Axis]) -> Tensor:
    """Every phase has as many taps, so they are the channels of one convolution."""
    spatial, per_group, depth = len(axes), weights.shape[0] // groups, weights.shape[-1]
    taps, strides = [axis.reach for axis in axes], [axis.stride for axis in axes]
    split = [dim for pair in zip(taps, strides, strict=True) for dim in pair]
    phase_axes, tap_axes = range(3, 2 + 2 * spatial, 2), range(2, 2 + 2 * spatial, 2)
    weights = view(weights, (groups, per_group, *split, depth))
    for at, count in zip(tap_axes, taps, strict=True):
        weights = narrow(weights, at, count - 1, count, -1)
    weights = transpose(weights, (0, *phase_axes, 1, *tap_axes, 2 + 2 * spatial))
    ones, pads = (1,) * spatial, [(count - 1, count - 1) for count in taps]
    weights = reshape(weights, (-1, *taps, depth))
    phases = conv(x, weights, strides=ones, dilations=ones, pads=pads, groups=groups)
    batch, *counts, _ = phases.shape
    phases = view(phases, (batch, *counts, groups, *strides, per_group))
    interleaved = [axis for i in range(1, 1 + spatial) for axis in (i, i + spatial + 1)]
    phases = transpose(phases, (0, *interleaved, spatial + 1, phases.rank - 1))
    lengths = [count * stride for count, stride in zip(counts, strides, strict=True)]
    return view(phases, (batch, *lengths, groups * per_group))


def _phase_by_phase(
    x: Tensor,
    weights: Tensor,
    groups: int,
    axes: Sequence[_Axis],
    dilations: Sequence[int],
    pads: Pads,
) -> Tensor:
    """Interleave the phases of the next axis. `dilations` and `pads` are for the axes before it."""
    if len(pads) == len(axes):
        ones = (1,) * len(axes)
        return conv(x, weights, strides=ones, dilations=dilations, pads=pads, groups=groups)
    at, axis = len(pads) + 1, axes[len(pads)]
    size, stride, dilation = axis
    common = math.gcd(stride, dilation)
    step, phases = stride // common, {}
    for first in range(min(size, step)):
        taps = range(first, size, step)
        nearest, phase = divmod(first * dilation, stride)
        padding = (taps[-1] * dilation // stride, axis.reach - 1 - nearest)
        own = narrow(weights, at, taps[-1], len(taps), -step)
        part = _phase_by_phase(
            x, own, groups, axes, (*dilations, dilation // common), (*pads, padding)
        )
        phases[phase] = unsqueeze(part, at + 1)
    order, parts = sorted(phases), []
    for phase, following in zip(order, [*order[1:], stride], strict=True):
        gap = with_dim(phases[phase].shape, at + 1, following - phase - 1)
        parts += [phases[phase], full(gap, 0, x.dtype)]
    whole = concat(*parts, axis=at + 1)
    before, merged, after = whole.shape[:at], whole.shape[at : at + 2], whole.shape[at + 2 :]
    return view(whole, (*before, dims.product(merged), *after))
