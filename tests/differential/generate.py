"""Turns a seed into a case."""

import numpy as np
import onnx

from tests.differential.builder import Builder, describe_input, require
from tests.differential.case import Case
from tests.differential.motifs import control, elementwise, images, movement, reductions, sequences
from tests.differential.references import describe, make_model, reads
from xnnc.core.options import BACKENDS

FAMILIES = (images, sequences, elementwise, movement, reductions, control)
# Fusions and layouts only meet in graphs that keep to a theme. A weight for each family:
_THEMES = ((12, 1, 3, 4, 1, 0.2), (0.5, 10, 3, 4, 2, 0.2), (1, 1, 6, 8, 3, 1))
_MOST_NODES = 20


def generate(seed):
    g = Builder(seed)
    theme, wanted = g.choice(_THEMES), g.randint(3, 12)
    while len(g.nodes) < wanted:
        (family,) = g.choices(FAMILIES, theme)
        (motif,) = g.choices(list(family.MOTIFS), family.MOTIFS.values())
        with g.attempt(), np.errstate(all="ignore"):
            motif(g)
            require(len(g.nodes) <= _MOST_NODES)

    used = {name for node in g.nodes for name in reads(node)}
    inputs = [value for value in g.values if value.kind == "input" and value.name in used]
    constants = {v.name: v.arrays[0] for v in g.values if v.kind == "constant" and v.name in used}
    exposed = g.choice([0, 0, 0.1, 0.3])
    outputs = [
        describe(value.name, value.arrays[0].dtype, [None] * value.rank)
        for value in g.values
        if value.kind == "result" and (value.name not in used or g.chance(exposed))
    ]
    g.shuffle(outputs)
    nodes = g.nodes
    if g.opset >= 9 and g.chance(0.2):  # As TorchScript's exporter writes small constants.
        small = [name for name, array in constants.items() if array.size <= 8]
        nodes = [_constant_node(name, constants.pop(name)) for name in small] + nodes
    signature = [describe_input(value.name, value.arrays) for value in inputs]
    model = make_model(nodes, signature, outputs, constants, g.opset)
    if g.chance(0.5):
        model = onnx.shape_inference.infer_shapes(model)
    feeds = [{value.name: value.arrays[run] for value in inputs} for run in range(g.runs)]
    return Case(model, feeds, g.choice(BACKENDS), g.randint(1, 2))


def _constant_node(name, array):
    return onnx.helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(array))
