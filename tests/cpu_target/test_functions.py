"""The vectorised maths, against float64, from the subnormals to the largest floats."""

import math

import numpy as np
import pytest

from tests.support.checks import compiled, single

SPECIAL = [0, -0.0, np.inf, -np.inf, np.nan, 88.5, -87.5, -100, 3.4e38]
SIZES = np.geomspace(1e-42, 1e38, 3001)
POINTS = np.concatenate([SPECIAL, SIZES, -SIZES, np.linspace(-12, 12, 4001)]).astype(np.float32)
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(
    ("op", "attributes", "exact", "absolute"),
    [
        ("Exp", {}, np.exp, 2e-45),
        ("Log", {}, np.log, 0),
        ("Tanh", {}, np.tanh, 2e-45),
        ("Sigmoid", {}, sigmoid, 1e-38),
        ("Erf", {}, erf, 2e-45),
        ("Sin", {}, np.sin, 0),
        ("Cos", {}, np.cos, 0),
        ("Softplus", {}, lambda x: np.logaddexp(0, x), 2e-45),
        ("Elu", {}, lambda x: np.where(x < 0, np.expm1(x), x), 0),
        ("HardSwish", {}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1), 2e-7),
        ("Gelu", {}, lambda x: x * erfc(-x / 2**0.5) / 2, 2e-7),
        (
            "Gelu",
            {"approximate": "tanh"},
            lambda x: x * sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3)),
            1e-7,
        ),
    ],
)
def test_accuracy(op, attributes, exact, absolute):
    proto, feed = single(op, POINTS, **attributes)
    with compiled(proto, backend="tvm") as (library, _), np.errstate(all="ignore"):
        expected = exact(POINTS.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(library.run(feed)["y0"], expected, rtol=2e-6, atol=absolute)


@pytest.mark.parametrize("exponent", [2, 3, -2, 5, 0.5, -0.75, 0, 40])
def test_constant_power(exponent):
    x = np.array([-np.inf, -2, 0, 1e-3, 0.7, 1, 9, np.inf, np.nan], np.float32)
    proto, feed = single("Pow", x, np.float32(exponent))
    with compiled(proto, backend="tvm") as (library, _), np.errstate(all="ignore"):
        expected = np.array([np.float64(v) ** np.float64(exponent) for v in x], np.float32)
        np.testing.assert_allclose(library.run(feed)["y0"], expected, rtol=2e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_division_never_traps(dtype):
    low = np.iinfo(dtype).min
    a, b = np.array([[7, -7, 7, low, 5], [2, 2, -2, -1, 0]], dtype)
    proto, feed = single("Div", a, b, fed=2)
    with compiled(proto) as (library, _):
        assert library.run(feed)["y0"].tolist() == [3, -3, -3, low, 0]
