"""Puts many one-node cases in a single model, and makes inputs and references for them."""

from dataclasses import dataclass

import numpy as np

from tests.support import checks

SPECIAL = checks.floats(np.nan, np.inf, -np.inf)


@dataclass
class Case:
    """A node, with its fed operands and then its constant ones."""

    op: str
    fed: tuple
    constants: tuple
    attributes: dict


def case(op, *operands, fed=1, **attributes):
    return Case(op, operands[:fed], operands[fed:], attributes)


def side_by_side(cases, opset=checks.OPSET):
    """Return a model with one output for each case, and its feed."""
    nodes, feed, constants = [], {}, {}
    for index, item in enumerate(cases):
        fed = {f"x{index}_{i}": np.asarray(value) for i, value in enumerate(item.fed)}
        fixed = {f"w{index}_{i}": value for i, value in enumerate(item.constants)}
        names = [*fed, *("-" if value is None else name for name, value in fixed.items())]
        nodes.append(checks.node(item.op, " ".join(names), f"y{index}", **item.attributes))
        feed |= fed
        constants |= {name: value for name, value in fixed.items() if value is not None}
    outputs = " ".join(node.output[0] for node in nodes)
    return checks.model(nodes, feed, outputs, constants, opset=opset), feed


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
