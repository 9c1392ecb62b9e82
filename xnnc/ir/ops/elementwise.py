"""Elementwise operators. Operands broadcast, and a plain number takes the tensors' type."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xnnc.core.errors import Unsupported
from xnnc.ir import dims
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import ARITHMETIC, BITS, BOOL, FLOATS, INT64, INTEGERS, NUMBERS, working_type
from xnnc.ir.graph import Array, DType, Tensor, constant, emit
from xnnc.ir.ops.control import check, require_dtype
from xnnc.ir.ops.movement import broadcast_shapes, stretch, with_rank


@dataclass(frozen=True)
class Elementwise:
    """What an operator means: on arrays, and on `Dim`s if it turns up in shape arithmetic."""

    dtypes: frozenset[DType]
    on_arrays: Callable[..., Array]
    on_dims: Callable[..., Dim] | None = None
    gives_bool: bool = False


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _divide_dims(a: Dim, b: Dim) -> Dim:
    negative = dims.select(dims.less(b, 0), 1 - dims.less(a, 0), dims.less(a, 0))
    return dims.select(negative, -dims.floordiv(-a, b), dims.floordiv(a, b))


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where(b < 0, np.where(np.abs(a) == 1, a ** (b & 1), 0), a ** np.maximum(b, 0))


def _gelu_tanh(x: Array) -> Array:
    return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


# NaN passes through all of these. Integers wrap; dividing one by zero gives zero.
ELEMENTWISE = {
    "add": Elementwise(NUMBERS, np.add, lambda a, b: a + b),
    "subtract": Elementwise(NUMBERS, np.subtract, lambda a, b: a - b),
    "multiply": Elementwise(NUMBERS, np.multiply, lambda a, b: a * b),
    "divide": Elementwise(NUMBERS, _divide, _divide_dims),  # Integers round toward zero.
    "mod": Elementwise(NUMBERS, np.mod, dims.mod),  # Has the sign of the divisor.
    "fmod": Elementwise(NUMBERS, np.fmod),  # Has the sign of the dividend.
    "power": Elementwise(NUMBERS, _power),
    "minimum": Elementwise(ARITHMETIC, np.minimum, dims.minimum),
    "maximum": Elementwise(ARITHMETIC, np.maximum, dims.maximum),
    "squared_difference": Elementwise(FLOATS, lambda a, b: np.square(a - b)),
    "prelu": Elementwise(NUMBERS, lambda x, slope: np.where(x < 0, x * slope, x)),
    "equal": Elementwise(ARITHMETIC, np.equal, dims.equal, gives_bool=True),
    "less": Elementwise(NUMBERS, np.less, dims.less, gives_bool=True),
    "less_equal": Elementwise(
        NUMBERS, np.less_equal, lambda a, b: 1 - dims.less(b, a), gives_bool=True
    ),
    "and": Elementwise(BITS, np.bitwise_and),
    "or": Elementwise(BITS, np.bitwise_or),
    "xor": Elementwise(BITS, np.bitwise_xor),
    "not": Elementwise(BITS, np.invert),
    # Shifting by a negative amount, or by the width or more, shifts every bit out.
    "shift_left": Elementwise(INTEGERS, np.left_shift),
    "shift_right": Elementwise(INTEGERS, np.right_shift),
    "negate": Elementwise(NUMBERS, np.negative, lambda a: -a),
    "abs": Elementwise(NUMBERS, np.abs, lambda a: dims.maximum(a, -a)),
    "sign": Elementwise(NUMBERS, np.sign),
    "square": Elementwise(NUMBERS, np.square),
    "floor": Elementwise(FLOATS, np.floor),
    "ceil": Elementwise(FLOATS, np.ceil),
    "round": Elementwise(FLOATS, np.rint),  # Halves go to the even side.
    "sqrt": Elementwise(FLOATS, np.sqrt),
    "rsqrt": Elementwise(FLOATS, lambda x: 1 / np.sqrt(x)),
    "exp": Elementwise(FLOATS, np.exp),
    "log": Elementwise(FLOATS, np.log),
    "erf": Elementwise(FLOATS, _erf),
    "sin": Elementwise(FLOATS, np.sin),
    "cos": Elementwise(FLOATS, np.cos),
    "tan": Elementwise(FLOATS, np.tan),
    "asin": Elementwise(FLOATS, np.arcsin),
    "acos": Elementwise(FLOATS, np.arccos),
    "atan": Elementwise(FLOATS, np.arctan),
    "sinh": Elementwise(FLOATS, np.sinh),
    "cosh": Elementwise(FLOATS, np.cosh),
    "tanh": Elementwise(FLOATS, np.tanh),
    "asinh": Elementwise(FLOATS, np.arcsinh),
    "acosh": Elementwise(FLOATS, np.arccosh),
    "atanh": Elementwise(FLOATS, np.arctanh),
    "sigmoid": Elementwise(FLOATS, _sigmoid),
    "softplus": Elementwise(FLOATS, lambda x: np.logaddexp(0, x)),
    "silu": Elementwise(FLOATS, lambda x: x * _sigmoid(x)),
    "gelu": Elementwise(FLOATS, lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2),
    "gelu_tanh": Elementwise(FLOATS, _gelu_tanh),
    "hardswish": Elementwise(FLOATS, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    # These have attributes. A bound may be infinite; if low > high, the result is high.
    "clamp": Elementwise(FLOATS, lambda x, *, low, high: np.minimum(np.maximum(x, low), high)),
    "leaky_relu": Elementwise(FLOATS, lambda x, *, slope: np.where(x < 0, x * slope, x)),
    "elu": Elementwise(FLOATS, lambda x, *, alpha: np.where(x < 0, alpha * np.expm1(x), x)),
}

_BOOL_ON_DIMS: dict[str, Callable[..., Dim]] = {
    "and": dims.minimum,
    "or": dims.maximum,
    "xor": lambda a, b: 1 - dims.equal(a, b),
    "not": lambda a: 1 - a,
}

# Every operator whose result at an index depends only on its operands at that index.
POINTWISE = frozenset(
    {*ELEMENTWISE, "where", "cast", "bitcast", "check_index", "quantize", "dequantize"}
)

# Widening a bigger constant would undo the saving of its narrow type; kernels convert on load.
LARGEST_WIDENED = 4096


def _as_tensors(*operands: Any) -> list[Tensor]:
    dtype = next((x.dtype for x in operands if isinstance(x, Tensor)), None)
    return [x if isinstance(x, Tensor) else constant(x, dtype) for x in operands]


def align(*tensors: Tensor) -> tuple[list[Tensor], dims.Shape]:
    """Give the operands one rank, with each dimension 1 or the same as the result's."""
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    aligned = []
    for tensor in tensors:
        x = with_rank(tensor, len(shape))
        aligned.append(
            stretch(x, (1 if a == 1 else b for a, b in zip(x.shape, shape, strict=True)))
        )
    return aligned, shape


def _is_shape_arithmetic(*tensors: Tensor) -> bool:
    return all(t.data is not None for t in tensors) and not all(t.is_constant for t in tensors)


def _map_dims(function: Callable[..., Dim], tensors: list[Tensor], dtype: DType) -> Tensor:
    on_items = np.frompyfunc(lambda *a: function(*(x + 0 for x in a)), len(tensors), 1)
    return constant(on_items(*(tensor.array.astype(object) for tensor in tensors)), dtype)


def apply(op: str, *operands: Any, **attrs: float) -> Tensor:
    """Apply the row of `ELEMENTWISE` that is called `op`."""
    row = ELEMENTWISE[op]
    tensors = _as_tensors(*operands)
    require_dtype(op, row.dtypes, *tensors)
    tensors, shape = align(*tensors)
    dtype = tensors[0].dtype
    result = BOOL if row.gives_bool else dtype
    on_dims = row.on_dims or (_BOOL_ON_DIMS.get(op) if dtype == BOOL else None)
    if on_dims and dtype not in FLOATS and _is_shape_arithmetic(*tensors):
        return _map_dims(on_dims, tensors, result)

    def fold(*arrays: Array) -> Array:
        return row.on_arrays(*(a.astype(working_type(dtype), copy=False) for a in arrays), **attrs)

    floats: dict[str, Any] = {name: float(value) for name, value in attrs.items()}
    return emit(op, tensors, (shape, result), fold, **floats)


def where(condition: Tensor, if_true: Any, if_false: Any) -> Tensor:
    values = _as_tensors(if_true, if_false)
    require_dtype("a condition", frozenset([BOOL]), condition)
    require_dtype("where", frozenset([values[0].dtype]), *values)
    tensors, shape = align(condition, *values)
    if condition.is_constant and (condition.array.all() or not condition.array.any()):
        return stretch(tensors[1 if condition.array.all() else 2], shape)
    if values[0].dtype in BITS and _is_shape_arithmetic(*tensors):
        return _map_dims(dims.select, tensors, values[0].dtype)
    return emit("where", tensors, (shape, values[0].dtype), np.where)


def cast(x: Tensor, dtype: Any) -> Tensor:
    """Convert as C does. A float outside an integer type's range gives an unspecified value."""
    dtype = np.dtype(dtype)
    if dtype == x.dtype:
        return x
    if not x.is_constant and not {x.dtype, dtype} <= ARITHMETIC:
        raise Unsupported(f"cannot cast {x.dtype.name} to {dtype.name}")
    if _is_shape_arithmetic(x) and dtype == BOOL:
        return _map_dims(lambda dim: 1 - dims.equal(dim, 0), [x], dtype)
    if _is_shape_arithmetic(x) and dtype.kind == "i" and dtype.itemsize >= 4:
        return Tensor(x.shape, dtype, x.data)
    widens = x.is_constant and x.dtype in ARITHMETIC and x.dtype.itemsize < dtype.itemsize
    stays = widens and x.dtype not in FLOATS and x.array.size > LARGEST_WIDENED
    return emit("cast", [x], (x.shape, dtype), None if stays else np.asarray, dtype=dtype)


def check_index(indices: Tensor, *, length: Dim) -> Tensor:
    """Return int64 indices counted from the front. One outside [-length, length) is an error."""
    require_dtype("an index", INTEGERS, indices)
    indices = cast(indices, INT64)
    message = "index {} is out of range for an axis of length {}"
    if indices.data is not None and indices.data.size:
        data = indices.data
        for index in map(
            dims.as_dim, (data.min(), data.max()) if indices.is_constant else data.flat
        ):
            inside = dims.less(index, length) * (1 - dims.less(index, -length))
            check(condition=inside, message=message, values=(index, length))
        if indices.is_constant and data.min() >= 0:
            return indices
        return where(indices < 0, indices + length, indices)
    # A bad index is replaced by 0 until the kernel returns, so element 0 must exist.
    usable = dims.maximum(dims.less(0, length), dims.equal(indices.size, 0))
    check(condition=usable, message="cannot index an empty axis")
    return checked_index(indices, length=length)


def checked_index(indices: Tensor, *, length: Dim) -> Tensor:
    return emit("check_index", [indices], indices.type, length=length)
