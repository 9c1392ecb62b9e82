"""Small graphs for testing one pass at a time."""

import numpy as np

from xnnc.ir import ops
from xnnc.ir.graph import constant, trace


def graph_of(function, *shapes):
    return trace(function, [(shape, np.dtype(np.float32)) for shape in shapes])


def weights(*shape):
    return constant(np.random.default_rng(shape).standard_normal(shape), np.float32)


def op_names(graph):
    """List the operators but for reshapes, with a nested list for each region or kernel."""
    return [
        op_names(node.attrs["body"]) if node.op in ("region", "kernel") else node.op
        for node in graph.nodes
        if node.op != "reshape"
    ]


def conv(x, filters=4):
    """A 1x1 convolution of a channels-last image."""
    window = {"strides": (1, 1), "dilations": (1, 1), "pads": ((0, 0), (0, 0))}
    return ops.conv(x, weights(filters, 1, 1, x.shape[-1]), groups=1, **window)


def planar_conv(x, filters=4):
    """The same as a frontend gives it for a channels-first image."""
    return ops.move_axis(conv(ops.move_axis(x, 1, -1), filters), -1, 1)
