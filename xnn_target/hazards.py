"""Nodes that XNNPACK has calls for, but would get wrong on some CPU or beside some neighbour."""

from collections.abc import Sequence

import numpy as np

from xnnc.core.machine import Machine
from xnnc.ir.dtypes import FLOAT32, INT8
from xnnc.ir.graph import Node
from xnnc.xnn_target.calls import PRODUCTS, SMALLEST_NORMAL


def hazard(node: Node, calls: Sequence[Node], machine: Machine) -> str | None:
    """Say why the `calls` of `node` must not be used on `machine`, or return None."""
    if any(map(_has_subnormal_number, (node, *(x.producer for x in node.inputs if x.producer)))):
        return "XNNPACK would flush a subnormal constant, here or just before, to 0"
    if machine.arch == "aarch64" and any(map(_may_wrap, calls)):
        return "a channel has several weights of -128, which overflow XNNPACK's NEON kernels"
    return None


def _has_subnormal_number(node: Node) -> bool:
    """Find the guard in `log(p + 1e-45)` and the like, without which the result is infinite."""
    scalars = (x.scalar for x in node.inputs if x.dtype == FLOAT32)
    numbers = (n for n in (*scalars, *node.attrs.values()) if isinstance(n, float))
    return any(0 < abs(number) < SMALLEST_NORMAL for number in numbers)


def _may_wrap(call: Node) -> bool:
    """Say whether a kernel could add -128 * -128 twice in 16 bits.

    Arm's signed kernels sum products in pairs where they do not use the dot-product instructions,
    which a library cannot count on.
    """
    if call.op not in PRODUCTS or call.inputs[1].dtype != INT8:
        return False
    weights = call.inputs[1].array
    return bool(np.sum(weights.reshape(len(weights), -1) == -128, axis=1).max() > 1)
