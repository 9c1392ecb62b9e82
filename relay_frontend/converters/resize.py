"""Resizing, one axis at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from xnnc.core.errors import Unsupported
from xnnc.ir import dims, ops
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, extremes
from xnnc.ir.graph import Tensor, constant
from xnnc.ir.ops import image
from xnnc.relay_frontend.arguments import (
    Table,
    along,
    choose,
    clip,
    dim_of,
    dims_of,
    elements,
    number,
    one_of,
    widen,
)
from xnnc.relay_frontend.converters.sampling import clamped_index, cubic_weight, linear_weight
from xnnc.relay_frontend.converters.shapes import axes_in_order
from xnnc.relay_frontend.converters.windows import channels_first, channels_last

_UNROLLED_TAPS = 4


def _real(dim: Dim) -> Tensor:
    return number(dim, FLOAT64)


@dataclass(frozen=True)
class _Axis:
    """How one axis is resized."""

    axis: int
    old: Dim
    new: Dim
    factor: Tensor | None = None  # None if it is exactly new / old.
    region: tuple[Tensor, Tensor] | None = None

    @property
    def scale(self) -> Tensor:
        if self.factor is None:
            return _real(self.new) / _real(self.old)
        return ops.cast(self.factor, FLOAT64)

    def unscale(self, x: Tensor) -> Tensor:
        if self.factor is None:  # Dividing last keeps a whole or half position exact.
            return x * _real(self.old) / _real(self.new)
        # Rounding to the precision of the scale makes 3 / 0.6 be 5, and not just below it.
        return ops.cast(ops.cast(x, self.factor.dtype) / self.factor, FLOAT64)

    def sources(self, mode: str) -> Tensor:
        """Return the position in the input of each output pixel."""
        pixel, last = ops.cast(ops.iota(self.new), FLOAT64), _real(self.old - 1)
        several = _real(self.new) > 1
        centred = self.unscale(pixel + 0.5) - 0.5
        spread = pixel * last / _real(dims.maximum(self.new - 1, 1))
        start, end = self.region or (_real(0), _real(1))
        offset, extent = (
            ops.cast(x, FLOAT64) for x in (start * number(self.old - 1, start.dtype), end - start)
        )
        formulas: dict[str, Callable[[], Tensor]] = {
            "half_pixel": lambda: centred,
            "half_pixel_symmetric": lambda: (
                centred + (_real(self.old) - self.unscale(_real(self.new))) / 2
            ),
            "pytorch_half_pixel": lambda: ops.where(several, centred, 0),
            "align_corners": lambda: spread,
            "asymmetric": lambda: self.unscale(pixel),
            "tf_half_pixel_for_nn": lambda: centred + 0.5,
            "tf_crop_and_resize": lambda: ops.where(several, spread, last / 2) * extent + offset,
        }
        return choose("coordinate_transformation_mode", mode, formulas)()


def _scaled(axis: int, old: Dim, scale: Tensor) -> _Axis:
    factor = scale.scalar
    if factor is not None and not 0 < factor < dims.LONGEST_AXIS:
        raise Unsupported(f"cannot scale by {factor}")
    top, bottom = (0, 0) if factor is None else float(factor).as_integer_ratio()
    if 0 < top < 256:  # The product is exact, so the length can stay symbolic.
        new = old * top // bottom
    else:
        new = dim_of(ops.cast(number(old, FLOAT32) * ops.cast(scale, FLOAT32), INT64))
    exact = top and new * bottom == old * top
    return _Axis(axis, old, new, None if exact else widen(scale))


def _sized(x: Tensor, axes: list[int], sizes: list[Dim], policy: str) -> list[_Axis]:
    plans = [_Axis(axis, x.shape[axis], size) for axis, size in zip(axes, sizes, strict=True)]
    policies = {"stretch": None, "not_larger": "min", "not_smaller": "max"}
    if (kind := choose("keep_aspect_ratio_policy", policy, policies)) is None:
        return plans
    scales = ops.concat(*(ops.view(plan.scale, [1]) for plan in plans), axis=0)
    scale = ops.view(ops.reduce(scales, kind=kind, axes=[0]), ())
    return [
        _Axis(plan.axis, plan.old, dim_of(ops.cast(scale * _real(plan.old) + 0.5, INT64)), scale)
        for plan in plans
    ]


def _nearest(x: Tensor, plan: _Axis, sources: Tensor, rounding: str) -> Tensor:
    down, up = partial(ops.apply, "floor"), partial(ops.apply, "ceil")
    roundings: dict[str, Callable[[], Tensor]] = {
        "round_prefer_floor": lambda: up(sources - 0.5),
        "round_prefer_ceil": lambda: down(sources + 0.5),
        "floor": lambda: down(sources),
        "ceil": lambda: up(sources),
        "simple": lambda: ops.where(plan.scale < 1, up(sources), down(sources)),  # Before opset 11.
    }
    index = clamped_index(choose("nearest_mode", rounding, roundings)(), plan.old)
    return ops.take(x, index, axis=plan.axis)


def _interpolate(
    x: Tensor,
    plan: _Axis,
    sources: Tensor,
    kernel: Callable[[Tensor], Tensor],
    radius: int,
    *,
    antialias: bool,
    exclude_outside: bool,
) -> Tensor:
    """Take a weighted sum of the pixels within `radius` of each source position."""
    squeeze = ops.apply("minimum", plan.scale, 1) if antialias else _real(1)
    reach = dim_of(ops.cast(ops.apply("ceil", radius / squeeze), INT64)) if plan.new != 0 else 1
    sources = along(sources, 0, 2)
    pixels = ops.apply("floor", sources) + ops.cast(ops.iota(2 * reach) + (1 - reach), FLOAT64)
    weights = kernel((pixels - sources) * squeeze)
    if exclude_outside:
        weights = ops.where((pixels >= 0) & (pixels < _real(plan.old)), weights, 0)
    if antialias or exclude_outside:
        total = ops.reduce(weights, kind="sum", axes=[1])
        weights /= ops.where(ops.apply("equal", total, 0), 1, total)
    index, weights = clamped_index(pixels, plan.old), ops.cast(weights, x.dtype)
    if isinstance(reach, int) and 2 * reach <= _UNROLLED_TAPS:
        first, *others = (
            ops.take(x, ops.squeeze(ops.narrow(index, 1, tap, 1), 1), axis=plan.axis)
            * along(ops.narrow(weights, 1, tap, 1), plan.axis, x.rank)
            for tap in range(2 * reach)
        )
        return sum(others, first)
    weights = ops.view(weights, ops.with_dim((1,) * x.rank, plan.axis, *weights.shape))
    products = ops.take(x, index, axis=plan.axis) * weights
    return ops.squeeze(ops.reduce(products, kind="sum", axes=[plan.axis + 1]), plan.axis + 1)


def _as_bilinear(x: Tensor, plans: list[_Axis], mode: str) -> Tensor | None:
    """Return a linear resize as `image.resize_bilinear`, if it is exactly that."""
    if x.rank != 4 or x.dtype not in FLOATS or not plans:
        return None
    if mode == "pytorch_half_pixel" and all(dims.equal(plan.new, 1) == 0 for plan in plans):
        mode = "half_pixel"
    by_sizes = mode == "align_corners" or all(plan.factor is None for plan in plans)
    if mode not in image.RESIZE_MODES or not by_sizes:
        return None
    sizes = {plan.axis: plan.new for plan in plans}
    shape = [sizes.get(axis, length) for axis, length in enumerate(x.shape)]
    if set(sizes) <= {2, 3}:
        size = (shape[2], shape[3])
        return channels_first(image.resize_bilinear(channels_last(x), size=size, mode=mode))
    if set(sizes) == {1, 2}:
        return image.resize_bilinear(x, size=(shape[1], shape[2]), mode=mode)
    return None


def _plan(
    x: Tensor, scales: Tensor | None, sizes: Tensor | None, axes: Sequence[int] | None, policy: str
) -> list[_Axis]:
    scales, sizes = (None if t is None or t.size == 0 else t for t in (scales, sizes))
    chosen = axes_in_order(axes, x.rank if axes is None else len(axes), x.rank)
    given = sizes if scales is None else scales
    if given is None or (scales is not None and sizes is not None):
        raise Unsupported("needs either scales or sizes")
    if given.size != len(chosen):
        raise Unsupported(f"needs {len(chosen)} scales or sizes, not {given}")
    if scales is None:
        return _sized(x, chosen, dims_of(given), policy)
    return [_scaled(a, x.shape[a], s) for a, s in zip(chosen, elements(scales), strict=True)]


def _with_regions(plans: list[_Axis], roi: Tensor | None) -> list[_Axis]:
    if roi is None or roi.size != 2 * len(plans):
        raise Unsupported(f"tf_crop_and_resize needs a roi of {2 * len(plans)} values")
    ends = elements(widen(roi))
    return [
        plan if (start.scalar, end.scalar) == (0, 1) else replace(plan, region=(start, end))
        for plan, start, end in zip(plans, ends, ends[len(plans) :], strict=False)
    ]


def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    one_of("mode", mode, "nearest", "linear", "cubic")
    plans = _plan(x, scales, sizes, axes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    plans = _with_regions(plans, roi) if crops else plans
    plans = [p for p in plans if p.new != p.old or p.factor is not None or p.region is not None]
    for plan in plans:
        possible = dims.maximum(dims.less(0, plan.old), dims.equal(plan.new, 0))
        ops.check(condition=possible, message="cannot resize an empty axis")
    is_plain = mode == "linear" and not antialias
    if is_plain and (whole := _as_bilinear(x, plans, coordinate_transformation_mode)) is not None:
        return whole

    result, inside = x, constant(True)
    if mode != "nearest":
        result = widen(x) if x.dtype in FLOATS else ops.cast(x, FLOAT64)
    kernel, radius = (
        (linear_weight, 1) if mode == "linear" else (partial(cubic_weight, a=cubic_coeff_a), 2)
    )
    # Inner axes go first, while the tensor is small: the last step then copies whole rows.
    for plan in sorted(plans, key=lambda plan: -plan.axis):
        sources = plan.sources(coordinate_transformation_mode)
        if crops:
            inside &= along((sources >= 0) & (sources <= _real(plan.old - 1)), plan.axis, x.rank)
        if mode == "nearest":
            result = _nearest(result, plan, sources, nearest_mode)
        else:
            result = _interpolate(
                result,
                plan,
                sources,
                kernel,
                radius,
                antialias=bool(antialias),
                exclude_outside=bool(exclude_outside),
            )
    if crops:
        result = ops.where(inside, result, extrapolation_value)
    if mode != "nearest" and x.dtype not in FLOATS:
        result = clip(ops.apply("round", result), *extremes(x.dtype))
    return ops.cast(result, x.dtype)


def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str) -> Tensor:
    return resize(
        x,
        scales=scales if isinstance(scales, Tensor) else constant(scales, FLOAT32),
        mode="linear" if mode == "bilinear" else mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="simple",
    )


CONVERTERS: Table = {"Resize": {10: upsample, 11: resize}, "Upsample": upsample}
