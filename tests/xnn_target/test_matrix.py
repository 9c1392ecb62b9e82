import numpy as np
import pytest

from tests.support.batches import case, sprinkled
from tests.support.checks import model, node, random
from tests.xnn_target.cases import check_cases, on_xnnpack


def test_fully_connected():
    check_cases(
        [
            case("Gemm", random(1, 19), random(45, 19), random(45), transB=1),
            case("Gemm", random(7, 19), random(19, 10), random(10), alpha=0.5),
            case("MatMul", random(2, 3, 5, 19), random(19, 64)),
            case("MatMul", random(19), random(19, 33)),
        ]
    )


def test_nan_passes_at_every_width():
    x = sprinkled(20, 5)
    check_cases([case("MatMul", x, random(5, width)) for width in (1, 2, 15, 16, 31, 32, 33)])


def test_batches_broadcast():
    pairs = [
        ((2, 3, 5, 7), (2, 3, 7, 4)),
        ((2, 1, 5, 7), (1, 3, 7, 40)),
        ((5, 7), (3, 7, 4)),
        ((2, 1, 3, 1, 1, 7), (4, 1, 2, 7, 1)),
        ((3, 5, 7), (7, 4)),
    ]
    check_cases([case("MatMul", random(*a), random(*b), fed=n) for a, b in pairs for n in (1, 2)])


@pytest.mark.parametrize("mask_shape", [None, (5, 9), (1, 1, 1, 9), (5, 1), (2, 1, 1, 9)])
def test_attention(mask_shape):
    feed = {"q": random(2, 3, 5, 8), "k": random(2, 9, 3, 8), "v": random(2, 3, 9, 6)}
    nodes = [
        node("Transpose", "k", "keys", perm=[0, 2, 3, 1]),
        node("MatMul", "q keys", "scores"),
        node("Mul", "scores scale", "logits"),
    ]
    if mask_shape:
        feed["mask"] = sprinkled(*mask_shape, values=[-np.inf])
        nodes.append(node("Add", "logits mask", "masked"))
    nodes += [node("Softmax", nodes[-1].output[0], "weights"), node("MatMul", "weights v")]
    on_xnnpack(model(nodes, feed, constants={"scale": np.float32(0.3)}), feed)
