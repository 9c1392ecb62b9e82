"""Small models for tests of what surrounds the compiler: the loader, the CLI, the toolchain."""

import numpy as np
import onnx
from onnx import numpy_helper


def parse(graph, **weights):
    """Return a model from a graph in ONNX's text syntax. Nodes are named after their outputs."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    return model


def random_floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


WEIGHT = random_floats(4, 3, seed=1)


def dense(weight=WEIGHT, rows=2):
    """A layer that XNNPACK takes. A name for `rows` makes it dynamic."""
    return parse(
        f"""dense (float[{rows}, 4] x) => (float[{rows}, 3] y) {{
            product = MatMul(x, weight)
            y = Relu(product)
        }}""",
        weight=weight,
    )


def dense_answer(x, weight=WEIGHT):
    return np.maximum(x @ weight, 0)


def lookup():
    """A table lookup, which XNNPACK does not take, of any number of indices."""
    return parse(
        "lookup (int64[n] ids) => (float[n, 3] rows) { rows = Gather(table, ids) }", table=WEIGHT
    )
