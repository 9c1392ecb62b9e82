import numpy as np
import pytest

from tests.cpu_target.steps import kinds
from tests.support.checks import check, compiled, model, node, random, single


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "fires"),
    [(301, 384, 512, True), (128, 768, 768, True), (40, 768, 768, False), (301, 385, 512, False)],
)
def test_strassen_runs_large_even_products(rows, depth, columns, fires):
    nodes = [node("Gemm", "x w b", "product"), node("Relu", "product")]
    feed, constants = (
        {"x": random(rows, depth)},
        {"w": random(depth, columns), "b": random(columns)},
    )
    report = check(model(nodes, feed, constants=constants), feed, runs_on="tvm", tolerance=1e-5)
    assert kinds(report) == ["strassen" if fires else "matmul"]


def test_rows_and_columns_of_any_size_stay_accurate():
    x, w = random(256, 512), random(512, 512)
    rows, columns = (10 ** (4 * random(n, seed=1)) for n in (256, 512))
    rows[5] = columns[9] = 0
    proto, feed = single("MatMul", x * rows[:, None], w * columns)
    with compiled(proto) as (library, report):
        error = library.run(feed)["y0"] - feed["x0"].astype(np.float64) @ (w * columns)
    assert kinds(report) == ["strassen"]
    assert (np.abs(error) <= 1e-3 * np.outer(rows, columns)).all()


def test_nan_and_infinity_stay_in_their_rows():
    x = random(255, 512)
    x[3, 100], x[127, 300], x[200, 0] = np.nan, np.inf, -np.inf
    assert kinds(check(*single("MatMul", x, random(512, 512)))) == ["strassen"]
