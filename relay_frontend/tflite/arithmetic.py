"""Elementwise operators, conversions and reductions."""

from functools import partial

from xnnc.ir import ops
from xnnc.ir.dtypes import FLOAT32, FLOATS
from xnnc.ir.graph import DType, Tensor
from xnnc.relay_frontend.arguments import Converter, along, known_int
from xnnc.relay_frontend.converters import accurate, reduction, selection
from xnnc.relay_frontend.converters.elementwise import binary, clip, power, unary, variadic
from xnnc.relay_frontend.tflite.rows import Product, Row


def additive(op: str) -> Converter:
    """`pot_scale_int16` only picks between two kernels that give the same sum."""
    return lambda a, b, *, pot_scale_int16=True: ops.apply(op, a, b)


def floor_div(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype in FLOATS:
        return ops.apply("floor", a / b)
    toward_zero = a / b
    is_floor = ops.apply("equal", a - toward_zero * b, a % b)
    return ops.where(is_floor, toward_zero, toward_zero - 1)


def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """A vector chooses along the first axis, where broadcasting would use the last."""
    if condition.rank == 1:
        condition = along(condition, 0, if_true.rank)
    return ops.where(condition, if_true, if_false)


def cast(
    x: Tensor, *, output_dtype: DType, in_data_type: int = 0, out_data_type: int = 0
) -> Tensor:
    """The kernel goes by the tensors' types, not by the options."""
    return ops.cast(x, output_dtype)


def reducer(kind: str) -> Converter:
    convert = reduction.reducer(partial(ops.reduce, kind=kind))
    return lambda x, axes, *, keep_dims=False: convert(
        x, axes if x.rank else [], keepdims=keep_dims, noop_with_empty_axes=True
    )


def arg_reducer(kind: str) -> Converter:
    def convert(x: Tensor, axis: Tensor, *, output_dtype: DType, output_type: int) -> Tensor:
        at = known_int(axis, "the axis")
        return ops.cast(ops.squeeze(ops.arg_reduce(x, kind=kind, axis=at), at), output_dtype)

    return convert


def cumsum(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    totals: Tensor = reduction.cumulator("sum")(x, axis, exclusive=exclusive, reverse=reverse)
    return totals


def top_k(x: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    values, indices = selection.top_k(x, k, axis=-1)
    return values, ops.cast(indices, "int32")


_UNARY = {
    "ABS": "abs", "CEIL": "ceil", "COS": "cos", "EXP": "exp", "FLOOR": "floor",
    "HARD_SWISH": "hardswish", "LOGICAL_NOT": "not", "LOGISTIC": "sigmoid", "NEG": "negate",
    "ROUND": "round", "RSQRT": "rsqrt", "SIGN": "sign", "SIN": "sin", "SQRT": "sqrt",
    "SQUARE": "square", "TANH": "tanh",
}  # fmt: skip
_BINARY = {
    "BITWISE_XOR": "xor", "DIV": "divide", "EQUAL": "equal", "FLOOR_MOD": "mod", "LESS": "less",
    "LESS_EQUAL": "less_equal", "LOGICAL_AND": "and", "LOGICAL_OR": "or", "MUL": "multiply",
    "PRELU": "prelu", "SQUARED_DIFFERENCE": "squared_difference",
}  # fmt: skip
_REDUCERS = {
    "MEAN": "mean", "REDUCE_ALL": "min", "REDUCE_ANY": "max", "REDUCE_MAX": "max",
    "REDUCE_MIN": "min", "REDUCE_PROD": "prod", "SUM": "sum",
}  # fmt: skip

ROWS = {
    **{name: Row(unary(op)) for name, op in _UNARY.items()},
    **{name: Row(binary(op)) for name, op in _BINARY.items()},
    **{name: Row(reducer(kind)) for name, kind in _REDUCERS.items()},
    "ADD": Row(additive("add")),
    "ADD_N": Row(variadic("add")),
    "ARG_MAX": Row(arg_reducer("max"), copies=True),
    "ARG_MIN": Row(arg_reducer("min"), copies=True),
    "CAST": Row(cast, copies=True),
    "CUMSUM": Row(cumsum),
    # Its constant input is some later product's weights, which stay integers until then.
    "DEQUANTIZE": Row(lambda x: ops.cast(x, FLOAT32), product=Product(x=1, weights=0)),
    "ELU": Row(lambda x: ops.apply("elu", x, alpha=1)),
    "FLOOR_DIV": Row(floor_div),
    "GELU": Row(
        lambda x, *, approximate=False: ops.apply("gelu_tanh" if approximate else "gelu", x)
    ),
    "GREATER": Row(lambda a, b: a > b),
    "GREATER_EQUAL": Row(lambda a, b: a >= b),
    "LEAKY_RELU": Row(lambda x, *, alpha: ops.apply("leaky_relu", x, slope=alpha)),
    "LOG": Row(accurate.log),
    "MAXIMUM": Row(binary("maximum"), keeps_grid=True),
    "MINIMUM": Row(binary("minimum"), keeps_grid=True),
    "NOT_EQUAL": Row(lambda a, b: ~ops.apply("equal", a, b)),
    "POW": Row(power),
    "QUANTIZE": Row(lambda x: x),
    "RELU": Row(lambda x: clip(x, 0)),
    "RELU6": Row(lambda x: clip(x, 0, 6)),
    "RELU_0_TO_1": Row(lambda x: clip(x, 0, 1)),
    "RELU_N1_TO_1": Row(lambda x: clip(x, -1, 1)),
    "SELECT": Row(select, copies=True),
    "SELECT_V2": Row(ops.where, copies=True),
    "SUB": Row(additive("subtract")),
    "TOPK_V2": Row(top_k, copies=True),
}
