"""Each row that is an operator's whole definition: compiled, folded, and imported by name."""

import math

import numpy as np
import pytest

from tests.support.checks import assert_close, check, compiled, model, node, single
from xnnc import Error
from xnnc.ir.elementwise import ELEMENTWISE
from xnnc.relay_frontend.converters import CONVERTERS

# The ONNX operator: what it gives for single numbers, and then the values of each operand.
CASES = {
    "Acos": (math.acos, [-1, -0.3, 0, 1]),
    "Acosh": (math.acosh, [1, 1.5, 1e6]),
    "Asin": (math.asin, [-1, -0.3, 0, 1]),
    "Asinh": (math.asinh, [-1e6, 0, 0.3]),
    "Atan": (math.atan, [-math.inf, 0, 0.3, math.nan]),
    "Atanh": (math.atanh, [-0.5, 0, 0.75]),
    "Cosh": (math.cosh, [-2, 0, 0.3]),
    "PRelu": (lambda x, slope: x * slope if x < 0 else x, [-2, 0, 3], [0.5, 4, -1]),
    "Sinh": (math.sinh, [-2, 0, 0.3]),
    "Tan": (math.tan, [-1, 0, 0.3, 100]),
}


def test_every_such_row_has_a_case():
    rows = [row for row in ELEMENTWISE.values() if row.formula or row.libm]
    assert {name for row in rows for name in row.onnx.split()} == set(CASES)


def test_no_converter_hides_a_row():
    for op, row in ELEMENTWISE.items():
        assert all(CONVERTERS[name].args == (op,) for name in row.onnx.split())


@pytest.fixture(scope="module", params=["tvm", "folded"])
def results(request):
    """Every case's output, from one library in which the operands are inputs or weights."""
    nodes, operands = [], {}
    for name, (_, *columns) in CASES.items():
        named = {f"{name}{at}": np.float32(values) for at, values in enumerate(columns)}
        domain, _, op = name.rpartition(".")
        nodes.append(node(op, " ".join(named), name, domain=domain))
        operands |= named
    feed, weights = (operands, {}) if request.param == "tvm" else ({}, operands)
    with compiled(model(nodes, feed, " ".join(CASES), weights), backend="tvm") as (library, report):
        assert {item.backend for item in report.nodes} == {request.param}
        return library.run(feed)


@pytest.mark.parametrize("name", CASES)
def test_values(results, name):
    function, *columns = CASES[name]
    assert_close(results[name], np.float32(list(map(function, *columns))), 1e-6)


def test_a_row_takes_only_the_operands_and_attributes_that_it_names():
    assert str(ELEMENTWISE["add"].signature) == "(x, y, /)"
    assert str(ELEMENTWISE["leaky_relu"].signature) == "(x, *, slope)"
    proto, _ = single("Tan", np.float32([1]), alpha=1.0)
    with pytest.raises(Error, match="alpha"), compiled(proto):
        pass


def test_every_row_that_takes_bools():
    a, b = np.resize(np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool).T, (37, 2)).T
    truths = {"Equal": a == b, "And": a & b, "Or": a | b, "Xor": a ^ b, "Min": a & b, "Max": a | b}
    nodes = [*(node(op, "a b", op) for op in truths), node("Not", "a", "Not")]
    truths["Not"], feed = ~a, {"a": a, "b": b}
    assert len(truths) == sum(a.dtype in row.dtypes for row in ELEMENTWISE.values())
    check(model(nodes, feed, " ".join(truths)), feed, reference=lambda *_: truths.values())
