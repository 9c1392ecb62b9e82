"""Chooses the 256 values that an activation is rounded to."""

from collections.abc import Callable

import numpy as np

from xnnc.ir.dtypes import INT8
from xnnc.ir.graph import Array
from xnnc.ir.ops.quantized import Grid
from xnnc.passes.precision.statistics import Statistics

_STEPS = 255
_BINS = 1024
_CANDIDATES = np.geomspace(1 / 64, 1, 96)  # For each end, as fractions of the furthest value.
# Other inputs reach further than a few calibration samples do. So the range is fitted to the data
# together with stretched copies of it: (stretch, weight).
_STRETCHES = ((1.0, 1.0), (1.25, 0.25), (1.5, 0.05))
_SMALLEST_SCALE = 1e-12  # Products of two scales must stay normal floats.


def round_to(grid: Grid, values: Array) -> Array:
    steps = np.rint(values / grid.scale).clip(-128 - grid.zero_point, 127 - grid.zero_point)
    return np.asarray(steps * grid.scale)


def _spanning(low: float, high: float) -> Grid:
    scale = float(np.float32(max((high - low) / _STEPS, _SMALLEST_SCALE)))
    return Grid(scale, round(-low / scale) - 128, INT8)


def choose_grid(
    statistics: Statistics,
    limits: tuple[float, float],
    reader: Callable[[Array], Array],
) -> Grid:
    """Return the grid with the least squared error, from clipping and rounding together.

    No input can take the tensor outside `limits`. The error is judged after the elementwise
    `reader`, so no steps are spent where an activation function is flat.
    """
    if not (statistics.low.any() or statistics.high.any()):
        return _spanning(max(min(limits[0], 0), -1), min(max(limits[1], 0), 1))
    values, weights = _histogram(statistics)
    values = np.concatenate([values * stretch for stretch, _ in _STRETCHES]).clip(*limits)
    weights = np.concatenate([weights * share for _, share in _STRETCHES])
    lows, highs = values.min(initial=0) * _CANDIDATES, values.max(initial=0) * _CANDIDATES

    nudge = (highs[-1] - lows[-1]) / _BINS
    with np.errstate(all="ignore"):
        exact = reader(values)
        slopes = (reader(values + nudge) - reader(values - nudge)) / (2 * nudge)
        below, above = values < lows[:, None], values > highs[:, None]
        clipped_below = (below * np.square(reader(lows)[:, None] - exact)) @ weights
        clipped_above = (above * np.square(reader(highs)[:, None] - exact)) @ weights
    exposure = weights * np.square(slopes)
    inside = exposure.sum() - (below @ exposure)[:, None] - above @ exposure
    rounding = inside * np.square((highs - lows[:, None]) / _STEPS) / 12
    error = clipped_below[:, None] + clipped_above + rounding
    # Of equally good ranges, the widest.
    low, high = np.unravel_index(error.size - 1 - error.ravel()[::-1].argmin(), error.shape)
    return _spanning(lows[low], highs[high])


def _histogram(statistics: Statistics) -> tuple[Array, Array]:
    """Return values, and how often each was seen. Zeros are left out: they are exact."""
    rows = statistics.rows
    span = np.float64(statistics.low.min()), np.float64(statistics.high.max())
    sampled, edges = np.histogram(rows[rows != 0].astype(np.float64), _BINS, span)
    # The sample misses rare large values, but each channel's extremes are known.
    extremes = np.concatenate([statistics.low, statistics.high])
    rare, _ = np.histogram(extremes[extremes != 0].astype(np.float64), _BINS, span)
    weights = np.maximum(sampled * (statistics.count / len(rows)), rare)
    seen = weights > 0
    return ((edges[:-1] + edges[1:]) / 2)[seen], weights[seen]
