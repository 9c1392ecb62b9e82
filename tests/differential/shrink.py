"""Cuts a failing case down to the nodes that it needs in order to fail."""

from dataclasses import replace

import numpy as np
import onnx

from tests.differential.builder import describe_input
from tests.differential.references import describe, evaluations, make_model, reads


def shrink(case, still_fails):
    """Drop one node after another while `still_fails(case)`, last first, until none will go."""
    while True:
        before = len(case.model.graph.node)
        for index in reversed(range(before)):
            smaller = _without(case, index)
            if smaller.model.graph.output and still_fails(smaller):
                case = smaller
        if len(case.model.graph.node) == before:
            return case


def _without(case, index):
    """The node's operands become outputs, and its results become sources with the same values."""
    graph = case.model.graph
    runs = [next(evaluations(case.model, feed)) for feed in case.feeds]
    nodes = list(graph.node)
    dropped = nodes.pop(index)
    made = [name for node in nodes for name in node.output]
    read = dict.fromkeys(name for node in nodes for name in reads(node))
    wanted = {output.name for output in graph.output} | set(reads(dropped))
    fixed = {tensor.name for tensor in graph.initializer}
    if fixed.issuperset(reads(dropped)):
        fixed.update(dropped.output)

    inputs, constants = {}, {}
    for name in (name for name in read if name not in made):
        first, *others = arrays = [values[name] for values in runs]
        # It may be a shape or an axis, which xnnc needs to know.
        is_index = name in dropped.output and first.dtype == np.int64 and first.ndim <= 1
        if name in fixed or (is_index and all(np.array_equal(first, other) for other in others)):
            constants[name] = first
        else:
            inputs[name] = arrays
    declared = {value.name: value for value in graph.input}
    model = make_model(
        nodes,
        [declared.get(name) or describe_input(name, arrays) for name, arrays in inputs.items()],
        [describe(n, runs[0][n].dtype, [None] * runs[0][n].ndim) for n in made if n in wanted],
        constants,
        case.model.opset_import[0].version,
    )
    if graph.value_info:
        model = onnx.shape_inference.infer_shapes(model)
    return replace(case, model=model, feeds=[{n: values[n] for n in inputs} for values in runs])
