import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.batches import case, sprinkled
from tests.support.checks import floats, ints, random
from tests.xnn_target.cases import check_cases, seeded


@st.composite
def reductions(draw):
    shape = draw(st.lists(st.sampled_from([2, 3, 8, 5]), min_size=1, max_size=6))
    axes = draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, unique=True))
    op = draw(st.sampled_from(["ReduceMean", "ReduceSum"]))
    return case(op, random(*shape) + 1, ints(*axes), keepdims=draw(st.integers(0, 1)))


@seeded
@given(st.lists(reductions(), min_size=12, max_size=12))
def test_random_reductions(cases):
    check_cases(cases)


def test_nan_and_infinity_pass_through_reductions():
    x = sprinkled(9, 6, 37)
    cases = [case("ReduceSum", x, ints(axis)) for axis in range(3)]
    check_cases([*cases, case("GlobalAveragePool", sprinkled(2, 37, 3, 3))])


def test_softmax():
    rows = [(0, -np.inf, 1), (-np.inf,) * 3, (1, np.nan, 2), (np.inf, 0, 0), (-1e30, 1e4, 1e4)]
    special = np.stack([floats(*row) for row in rows])
    inputs = [special, random(7), random(2, 3, 131) * 30, random(4, 1)]
    check_cases([case("Softmax", x) for x in inputs])
