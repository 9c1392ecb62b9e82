"""The differential tests are only worth what their own parts are."""

import os

import numpy as np
import onnx
import pytest

from tests.differential.builder import Builder, Unfit
from tests.differential.case import Case
from tests.differential.generate import generate
from tests.differential.isolation import Died, isolated
from tests.differential.judge import disagreement
from tests.differential.references import evaluations
from tests.differential.shrink import shrink


def operators(case):
    return [node.op_type for node in case.model.graph.node]


def test_a_seed_gives_the_same_graph_in_another_process():
    assert isolated(generate, 3).model == generate(3).model


def test_graphs_are_valid_and_varied():
    cases = [generate(seed) for seed in range(100)]
    for case in cases:
        onnx.checker.check_model(case.model, full_check=True)
    assert len({op for case in cases for op in operators(case)}) > 80
    assert {len(case.feeds) for case in cases} == {1, 3}


def test_a_step_is_kept_after_exact_operators_but_not_after_rounding():
    g = Builder(0)
    whole = g.constant([4, 9], "float32")
    g.add("Floor", g.add("Abs", whole))
    with pytest.raises(Unfit):
        g.add("Floor", g.add("Sqrt", whole))


def test_one_wrong_element_is_noticed():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[999] x) => (float[999] y) { y = Exp(x) }'
    )
    x = np.linspace(-1, 1, 999, dtype=np.float32)
    y = np.exp(x)
    assert disagreement(model, {"x": x}, {"y": y}) is None
    y[500] += 1e-3
    assert "y: 1 of 999 differ: [500]" in disagreement(model, {"x": x}, {"y": y})


def test_a_crash_is_reported():
    with pytest.raises(Died, match="SIGABRT"):
        isolated(os.abort)


def test_shrinking_keeps_only_the_node_at_fault(tmp_path):
    case = next(case for case in map(generate, range(100)) if "Conv" in operators(case)[2:-2])
    shrink(case, lambda smaller: "Conv" in operators(smaller)).save(tmp_path)
    shrunk = Case.load(tmp_path)
    assert operators(shrunk) == ["Conv"]
    onnx.checker.check_model(shrunk.model, full_check=True)
    assert shrunk.model.graph.output[0].name in next(evaluations(shrunk.model, shrunk.feeds[0]))
