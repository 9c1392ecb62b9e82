"""Large products by Strassen's algorithm: no row or column may suffer from its partner."""

import numpy as np
import pytest

from tests.cpu_target.machines import imitate
from tests.cpu_target.steps import kinds
from tests.support.checks import compiled, model, node, random

SIDE = 768


def errors(weights, *inputs, shape=None, **options):
    """Check the rows that are not finite. Return the others' worst error, and if the rule fired."""
    bias = random(weights.shape[1]) * 1e-30
    nodes = [node("MatMul", "x w", "product"), node("Add", "product b")]
    types = {"x": (np.float32, shape or inputs[0].shape)}
    with compiled(model(nodes, types, "y", {"w": weights, "b": bias}), **options) as (
        library,
        report,
    ):
        worst = 0
        for x in inputs:
            with np.errstate(invalid="ignore"):
                actual, exact = library.run({"x": x})["y"], x.astype(np.float64) @ weights + bias
            finite = np.isfinite(exact).all(-1)
            np.testing.assert_array_equal(actual[~finite], exact[~finite])
            off, size = (
                np.linalg.norm(a[finite], axis=-1)
                for a in (np.where(finite[..., None], exact, 0) - actual, exact)
            )
            worst = max(worst, (off / size).max())
    return worst, "strassen" in kinds(report)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
def test_rows_of_any_size_stay_apart(target, monkeypatch):
    imitate(target, monkeypatch)
    x = random(163, SIDE + 32) * np.float32(10) ** (8 * random(163, 1)).clip(-28, 28)
    x[4], x[7, 3], x[20, 700], x[21, 5], x[162, 0] = 0, np.nan, np.inf, -np.inf, np.inf
    error, fired = errors(random(SIDE + 32, SIDE + 128), x, target=target)
    assert fired
    assert error < 3e-6


def test_any_number_of_rows():
    inputs = [random(*shape, SIDE) for shape in [(1, 1), (2, 20), (3, 55), (2, 150)]]
    error, fired = errors(random(SIDE, SIDE), *inputs, shape=["batch", "tokens", SIDE])
    assert fired
    assert error < 3e-6


@pytest.mark.parametrize(
    ("rows", "weights"),
    [
        (20, random(SIDE, SIDE)),
        (160, random(SIDE, SIDE + 8)),
        (160, np.eye(SIDE, dtype=np.float32)),
        (160, random(SIDE, SIDE) * np.geomspace(1, 1e4, SIDE, dtype=np.float32)),
    ],
    ids=["short", "ragged", "sparse", "uneven"],
)
def test_other_products_are_plain(rows, weights):
    error, fired = errors(weights, random(rows, SIDE))
    assert not fired
    assert error < 1e-6
