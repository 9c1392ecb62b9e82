"""Operators that treat each element alone, with broadcasting."""

import numpy as np
from onnx import helper

from tests.differential.builder import ANY, FLOATS, NUMBERS, SIGNED, is_static, require

_UNARY = {
    FLOATS: """Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Mish
        Reciprocal Round Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh""",
    SIGNED: "Abs Neg Relu Sign",
    ANY: "Dropout Identity",
}
_DOMAINS = {
    "Acos": (-0.9, 0.9),
    "Acosh": (1.1, 9.0),
    "Asin": (-0.9, 0.9),
    "Atanh": (-0.9, 0.9),
    "Log": (0.1, 9.0),
    "Reciprocal": (0.1, 9.0),
    "Sqrt": (0.01, 9.0),
    "Tan": (-1.3, 1.3),
}
_INTEGERS = tuple(dtype for dtype in NUMBERS if "int" in dtype)


def unary(g):
    dtypes, op = g.choice([(dtypes, op) for dtypes, ops in _UNARY.items() for op in ops.split()])
    x = g.pick(dtypes)
    if op in _DOMAINS:
        low, high = _DOMAINS[op]
        x = g.add("Clip", x, min=low, max=high)
    g.add(op, x)


def activate(g, x):
    alpha = g.maybe(g.choice([0.1, 1 / 6, 0.5, 1.5]))
    match g.choice(["Relu"] * 3 + ["Clip", "SiLU", "PRelu", "alpha", "alpha", "plain", "plain"]):
        case "Clip":
            low, high = g.choice([(0.0, 6.0), (-1.0, 1.0), (0.25, None), (None, -0.25)])
            return g.add("Clip", x, min=low, max=high)
        case "SiLU":
            return g.add("Mul", *g.sample([x, g.add("Sigmoid", x)], 2))
        case "PRelu":
            return g.add("PRelu", x, g.weight(g.broadcastable(x.shape), x.dtype))
        case "alpha":
            ops = ["Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "Swish", "ThresholdedRelu"]
            return g.add(g.choice(ops), x, alpha=alpha)
        case "plain":
            return g.add(g.choice(["HardSwish", "Sigmoid", "Tanh"]), x)
    return g.add("Relu", x)


def activation(g):
    x = g.pick(FLOATS)
    match g.randrange(8):
        case 0:
            g.add("Gelu", x, approximate=g.choice([None, "none", "tanh"]))
        case 1:
            g.add("HardSigmoid", x, alpha=g.uniform(-1, 1), beta=g.random())
        case 2:
            g.add("Shrink", x, bias=g.maybe(g.random()), lambd=g.maybe(g.random()))
        case _:
            activate(g, x)


def arithmetic(g):
    x = g.pick(NUMBERS)
    g.add(g.choice(["Add", "Add", "Mul", "Sub"]), *g.sample([x, g.partner(x)], 2))


def with_special_constant(g):
    """Constants that tempt a rewrite."""
    x = g.pick(FLOATS)
    number = np.full([1] * g.randint(0, x.rank + 1), g.choice([0, 1, -1, 2, 0.5]), x.dtype)
    operands = g.sample([x, g.constant(number)], 2)
    g.add(g.choice(["Add", "Div", "Max", "Min", "Mul", "Sub"]), *operands)


def divide(g):
    x = g.pick(NUMBERS)
    negative = not x.dtype.startswith("u") and g.chance(0.4)
    divisor = g.partner(x, between=(-7, -1) if negative else (1, 7))
    if g.chance(0.6):
        g.add("Div", x, divisor)
    else:
        g.add("Mod", x, divisor, fmod=1 if x.dtype in FLOATS else g.flag())


def power(g):
    x = g.pick((*FLOATS, "int32", "int64"))
    if x.dtype not in FLOATS or g.chance(0.5):
        g.add("Pow", x, np.array(g.randint(0, 4), g.choice([x.dtype, "int64"])))
    else:
        base = g.add("Add", g.add("Abs", x), 0.5)
        g.add("Pow", base, g.choice([0.5, -0.5, -1.0, 1.5, g.partner(x, between=(-2, 2))]))


def variadic(g):
    x = g.pick(NUMBERS)
    # Before opset 8 these do not broadcast.
    others = [g.partner(x) if g.opset >= 8 else g.like(x) for _ in range(g.choice([0, 1, 1, 2, 3]))]
    g.add(g.choice(["Max", "Mean", "Min", "Sum"]), x, *others)


def bitwise(g):
    x = g.pick(NUMBERS)
    if x.dtype in FLOATS:
        x = cast_to(g, g.add("Clip", x, min=0.5, max=99.5), g.choice(_INTEGERS))
    match g.choice(["BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"]):
        case "BitShift":
            shift = g.partner(x, between=(0, 8))
            g.add("BitShift", x, shift, direction=g.choice(["LEFT", "RIGHT"]))
        case "BitwiseNot":
            g.add("BitwiseNot", x)
        case op:
            g.add(op, x, g.partner(x))


def select(g):
    x = g.pick(NUMBERS)
    comparison = g.choice(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"])
    condition = g.add(comparison, x, g.partner(x)) if g.chance(0.7) else g.partner(x, "bool")
    if g.chance(0.3):
        condition = g.add(g.choice(["And", "Or", "Xor"]), condition, g.partner(condition))
    if g.chance(0.2):
        condition = g.add("Not", condition)
    if g.chance(0.8):
        g.add("Where", condition, *g.sample([x, g.partner(x)], 2))


def cast_to(g, x, dtype):
    return g.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def cast(g):
    x, dtype = g.pick(), g.choice(ANY)
    if x.dtype in FLOATS and dtype in _INTEGERS:  # Out of range, the result is undefined.
        limits = np.iinfo(dtype)
        require(all(np.all((limits.min <= array) & (array <= limits.max)) for array in x.arrays))
    if g.chance(0.8):
        cast_to(g, x, dtype)
    else:
        g.add("CastLike", x, g.weight([], dtype))


def quantize(g):
    x, dtype = g.pick(["float32"], empty=False), g.choice(["int8", "uint8"])
    axis = g.axis(x, is_static) if g.opset >= 13 and g.chance(0.4) else None
    shape = [] if axis is None else [x.shape[axis]]
    scale, zero = g.weight(shape, between=(0.01, 0.5)), g.weight(shape, dtype)
    y = g.add("QuantizeLinear", x, scale, zero, axis=axis)
    if g.chance(0.7):
        g.add("DequantizeLinear", y, scale, zero, axis=axis)


MOTIFS = {
    unary: 5,
    activation: 4,
    arithmetic: 6,
    with_special_constant: 1,
    divide: 2,
    power: 1,
    variadic: 2,
    bitwise: 2,
    select: 3,
    cast: 3,
    quantize: 2,
}
