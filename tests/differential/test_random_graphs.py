"""A quick slice. `python -m tests.differential` runs many more, and shrinks a failure."""

import pytest

from tests.differential.generate import generate
from tests.differential.judge import Verdict, judge


@pytest.mark.parametrize("seed", range(60))
def test_random_graph_is_right(seed):
    case = generate(seed)
    assert judge(case) == Verdict("right"), str(case)
