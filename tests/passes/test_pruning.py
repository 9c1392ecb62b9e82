import numpy as np
import pytest

import xnnc
from tests.support.checks import check, compiled, ints, model, node, onnx_runtime, random

WIDTH = 16


def encoder(tokens, token, outputs="y", *, norm_axis=-1):
    """Return a transformer layer, of whose result one token is read."""
    nodes = [
        *(node("MatMul", f"x w{name}", name) for name in "qkv"),
        *(node("Reshape", f"{name} split", f"{name}_split") for name in "qkv"),
        node("Transpose", "q_split", "queries", perm=[0, 2, 1, 3]),
        node("Transpose", "k_split", "keys", perm=[0, 2, 3, 1]),
        node("Transpose", "v_split", "values", perm=[0, 2, 1, 3]),
        node("MatMul", "queries keys", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights values", "mixed"),
        node("Transpose", "mixed", "by_token", perm=[0, 2, 1, 3]),
        node("Reshape", "by_token join", "joined"),
        node("Add", "joined x", "residual"),
        node("Softmax", "residual", "normal", axis=norm_axis),
        node("MatMul", "normal wo", "hidden"),
        node("Gather", "hidden token", axis=1),
    ]
    constants = {f"w{name}": random(WIDTH, WIDTH, seed=ord(name)) / 4 for name in "qkvo"}
    constants |= {"split": ints(0, 0, 2, 8), "join": ints(0, 0, WIDTH), "token": np.int64(token)}
    inputs = {"x": (np.float32, [2, tokens, WIDTH]), "mask": (np.float32, [tokens, tokens])}
    return model(nodes, inputs, outputs, constants)


def feed(tokens):
    return {"x": random(2, tokens, WIDTH), "mask": random(tokens, tokens)}


def macs(report):
    return sum(step.macs for step in report.steps)


def test_only_keys_and_values_are_computed_for_every_token():
    report = check(encoder(9, 3), feed(9), runs_on="tvm", reference=onnx_runtime)
    assert macs(report) == 2 * ((2 * 9 + 2) * WIDTH**2 + 2 * 9 * WIDTH)


def test_the_last_token_of_any_length():
    check(encoder("tokens", -1), feed(1), feed(12), runs_on="tvm", reference=onnx_runtime)


def test_a_slice_waits_for_the_check_of_a_length_that_the_data_decides():
    nodes = [
        node("Compress", "x keep", "kept", axis=0),
        node("MatMul", "kept w", "product"),
        node("Gather", "product token"),
    ]
    inputs = {"x": random(3, 4096), "keep": np.zeros(3, bool)}
    proto = model(nodes, inputs, constants={"w": random(4096, 2), "token": np.int64(2)})
    with compiled(proto) as (library, _), pytest.raises(xnnc.Error, match="Gather"):
        library.run(inputs)


@pytest.mark.parametrize(
    ("options", "projected"), [({"outputs": "y hidden"}, 9), ({"norm_axis": 1}, 1)]
)
def test_what_is_read_whole_is_computed_whole(options, projected):
    report = check(encoder(9, 3, **options), feed(9), reference=onnx_runtime)
    assert macs(report) == 2 * ((3 * 9 + projected) * WIDTH**2 + 2 * 9 * 9 * WIDTH)


@pytest.mark.parametrize(
    ("op", "attributes", "pixels"),
    [
        ("AveragePool", {"kernel_shape": [2, 2], "strides": [2, 2]}, 9),
        ("GlobalAveragePool", {}, 1),
        ("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]}, 36),
        ("AveragePool", {"kernel_shape": [3, 3], "strides": [3, 3], "pads": [1] * 4}, 36),
    ],
)
def test_a_mean_is_taken_before_a_pointwise_convolution(op, attributes, pixels):
    nodes, x = [node("Conv", "x w b", "c"), node(op, "c", **attributes)], random(1, 5, 6, 6)
    proto = model(nodes, {"x": x}, constants={"w": random(7, 5, 1, 1), "b": random(7)})
    assert macs(check(proto, {"x": x}, reference=onnx_runtime)) == pixels * 5 * 7
