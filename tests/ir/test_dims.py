"""Simplifying a dimension never changes its value."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xnnc.core.errors import Unsupported
from xnnc.ir import dims

RANGES = {"a": (0, 40), "b": (1, 9), "c": (-12, 12)}

# Each operation on dimensions, and on plain integers.
OPERATIONS = {
    "add": (operator.add, operator.add),
    "subtract": (operator.sub, operator.sub),
    "multiply": (operator.mul, operator.mul),
    "floordiv": (dims.floordiv, operator.floordiv),
    "mod": (dims.mod, operator.mod),
    "minimum": (dims.minimum, min),
    "maximum": (dims.maximum, max),
    "less": (dims.less, lambda a, b: int(a < b)),
    "equal": (dims.equal, lambda a, b: int(a == b)),
    "if_equal": (
        lambda a, b, c, d: dims.select(dims.equal(a, b), c, d),
        lambda a, b, c, d: c if a == b else d,
    ),
}
BINARY = sorted(set(OPERATIONS) - {"if_equal"})

expressions = st.recursive(
    st.sampled_from(sorted(RANGES)) | st.integers(-6, 12),
    lambda inner: (
        st.tuples(st.sampled_from(BINARY), inner, inner)
        | st.tuples(st.sampled_from(["floordiv", "mod", "multiply"]), inner, st.integers(-3, 8))
        | st.tuples(st.just("if_equal"), inner, inner, inner, inner)
    ),
    max_leaves=10,
)
points = st.fixed_dictionaries({name: st.integers(*ends) for name, ends in RANGES.items()})


def evaluate(expression, values, column):
    if isinstance(expression, tuple):
        operands = (evaluate(operand, values, column) for operand in expression[1:])
        return OPERATIONS[expression[0]][column](*operands)
    return values.get(expression, expression)


@settings(derandomize=True, database=None, deadline=None, max_examples=1000)
@given(expressions, st.lists(points, min_size=4, max_size=4))
def test_value_and_bounds_match_integer_arithmetic(expression, samples):
    symbols = {name: dims.symbol(name, *ends) for name, ends in RANGES.items()}
    dim = evaluate(expression, symbols, 0)
    low, high = dims.bounds(dim)
    for point in samples:
        try:
            expected = evaluate(expression, point, 1)
        except ZeroDivisionError:
            continue
        assert dims.substitute(dim, {symbols[n].atom: v for n, v in point.items()}) == expected
        assert low <= expected <= high


def test_equal_polynomials_are_equal_however_they_are_written():
    n, m = dims.symbol("n"), dims.symbol("m")
    assert (n + m) * (n - m) == n * n - m * m
    assert hash(n * m + 1) == hash(1 + m * n)
    assert dims.minimum(n, m) == dims.minimum(m, n)
    assert type(n + 2 - n) is int


def test_division_cancels_common_factors():
    n, m = dims.symbol("n"), dims.symbol("m")
    assert n * m * 384 // (n * m * 32) == 12
    assert (n * m + m) // (n + 1) == m
    assert (4 * n + 3) // 2 == 2 * n + 1
    assert n // 2 // 3 == n // 6
    assert (6 * n + 4) % 3 == 1


def test_bounds_decide_comparisons():
    n = dims.symbol("n", 1, 8)
    assert (n > 0, n <= 8, dims.equal(n, -1), dims.minimum(n, 100)) == (True, True, 0, n)
    assert dims.less(n, dims.minimum(n, 3)) == 0


@pytest.mark.parametrize("use", [int, bool, range, lambda n: n < 5])
def test_an_unknown_cannot_be_used_as_a_number(use):
    with pytest.raises(Unsupported, match=r"batch.*--input-shape"):
        use(dims.symbol("batch"))
