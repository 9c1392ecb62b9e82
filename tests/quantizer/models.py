"""Small float models, with the traits that make real ones hard to quantize."""

import numpy as np

from tests.support.checks import compiled, model, node, onnx_runtime, random
from xnnc.core.relative_error import relative_error

IMAGE = (1, 3, 12, 12)


def feeds(shape, count, start=0):
    return [{"x": random(*shape, seed=seed)} for seed in range(start, start + count)]


def weights(*shape, seed=0):
    fan_in = np.prod(shape[1:]) if len(shape) > 2 else shape[0]
    return (random(*shape, seed=seed) / np.sqrt(fan_in)).astype(np.float32)


def named(op, inputs, output, **attributes):
    return node(op, inputs, output, name=output, **attributes)


def classifier(activation="Relu", spread=1.0, image=IMAGE):
    """An inverted residual block with a gate. Its inner channels differ in scale by `spread`."""
    scales = np.geomspace(1, 1 / spread, 32, dtype=np.float32).reshape(-1, 1, 1, 1)
    nodes = [
        named("Conv", "x stem_w stem_b", "stem", pads=[1] * 4),
        named("Conv", "stem expand_w", "expand"),
        named(activation, "expand", "expanded"),
        named("Conv", "expanded depthwise_w", "depthwise", group=32, pads=[1] * 4),
        named("Relu", "depthwise", "filtered"),
        named("GlobalAveragePool", "filtered", "squeezed"),
        named("Conv", "squeezed excite_w", "excite"),
        named("Sigmoid", "excite", "gate"),
        named("Mul", "filtered gate", "gated"),
        named("Conv", "gated project_w", "project"),
        named("Add", "project stem", "sum"),
        named("MaxPool", "sum", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        named("Conv", "pooled head_w", "y"),
    ]
    constants = {
        "stem_w": weights(8, 3, 3, 3),
        "stem_b": random(8),
        "expand_w": weights(32, 8, 1, 1) * scales,
        "depthwise_w": 2 * weights(32, 1, 3, 3) / scales,
        "excite_w": weights(32, 32, 1, 1),
        "project_w": 4 * weights(8, 32, 1, 1),
        "head_w": weights(16, 8, 1, 1),
    }
    return model(nodes, {"x": (np.float32, image)}, constants=constants)


def perceptron(first=None, second=None, rows=16):
    constants = {
        "first_w": weights(128, 256) if first is None else first,
        "second_w": weights(256, 64) if second is None else second,
    }
    nodes = [
        named("MatMul", "x first_w", "first"),
        named("Relu", "first", "hidden"),
        named("MatMul", "hidden second_w", "y"),
    ]
    return model(nodes, {"x": (np.float32, (rows, len(constants["first_w"])))}, constants=constants)


def measure(proto, unseen, **options):
    """Return a library's mean error against ONNX Runtime on the float model, and its report."""
    with compiled(proto, **{"backend": "xnnpack", **options}) as (library, report):
        errors = [relative_error(library.run(f)["y"], onnx_runtime(proto, f)[0]) for f in unseen]
    return np.mean(errors), report
