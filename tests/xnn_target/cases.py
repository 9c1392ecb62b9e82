"""Checks many one-node cases with a single compile."""

from dataclasses import dataclass

import numpy as np
from hypothesis import HealthCheck, Phase, settings

from tests.support import checks

SPECIAL = checks.floats(np.nan, np.inf, -np.inf)

# Each example is a whole batch of cases, and costs a compile.
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=4,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


@dataclass
class Case:
    """A node, with its fed operands and then its constant ones."""

    op: str
    fed: tuple
    constants: tuple
    attributes: dict


def case(op, *operands, fed=1, **attributes):
    return Case(op, operands[:fed], operands[fed:], attributes)


def side_by_side(cases):
    """Return a model with one output for each case, and its feed."""
    nodes, feed, constants = [], {}, {}
    for index, item in enumerate(cases):
        fed = {f"x{index}_{i}": np.asarray(value) for i, value in enumerate(item.fed)}
        fixed = {f"w{index}_{i}": value for i, value in enumerate(item.constants)}
        names = [*fed, *("-" if value is None else name for name, value in fixed.items())]
        nodes.append(checks.node(item.op, " ".join(names), f"y{index}", **item.attributes))
        feed |= fed
        constants |= {name: value for name, value in fixed.items() if value is not None}
    return checks.model(nodes, feed, " ".join(n.output[0] for n in nodes), constants), feed


def on_xnnpack(proto, *feeds, runs_on="xnnpack", **options):
    return checks.check(proto, *feeds, runs_on=runs_on, backend="xnnpack", **options)


def check_cases(cases, **options):
    return on_xnnpack(*side_by_side(cases), **options)


def run_cases(cases):
    """Return each case's result, having checked that XNNPACK computed it."""
    proto, feed = side_by_side(cases)
    with checks.compiled(proto, backend="xnnpack") as (library, report):
        assert [(n.op, n.reason) for n in report.nodes if n.backend != "xnnpack"] == []
        return list(library.run(feed).values())


def sprinkled(*shape, values=SPECIAL, seed=0):
    """Return random floats, about one in twelve of them taken from `values`."""
    x, generator = checks.random(*shape, seed=seed), np.random.default_rng([seed, *shape])
    chosen = generator.random(shape) < 1 / 12
    x[chosen] = generator.choice(values, chosen.sum())
    return x


def windows(x, fill, kernel_shape, strides=None, dilations=None, pads=None):
    """Stack what each tap of an ONNX window sees of `x`, in double precision."""
    ones = [1] * len(kernel_shape)
    pads = np.reshape(pads or [0] * 2 * len(ones), (2, -1)).T
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *pads], constant_values=fill)
    axes = list(zip(x.shape[2:], kernel_shape, strides or ones, dilations or ones, strict=True))

    def seen(tap):
        pairs = zip(tap, axes, strict=True)
        return x[..., *(slice(t * d, n - (k - 1 - t) * d, s) for t, (n, k, s, d) in pairs)]

    return np.stack([seen(tap) for tap in np.ndindex(*kernel_shape)])
