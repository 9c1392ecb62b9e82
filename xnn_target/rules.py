"""The table of rules, and the limits that every plan is held to.

A rule takes a node's inputs and attributes, and traces the calls that compute it. It refuses by
raising `Unsupported`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from xnnc.core.errors import Unsupported
from xnnc.ir import dims
from xnnc.ir.dims import Dim, Sym
from xnnc.ir.dtypes import FLOAT32
from xnnc.ir.graph import DType, Node, Tensor, as_tuple, origin, tracing
from xnnc.xnn_target import calls, convolution, elementwise, matrix, movement, pooling, reduction

MAX_RANK = 6
_LARGEST_PARAMETER = 2**31 - 1


@dataclass(frozen=True)
class Rule:
    """How XNNPACK computes one operator."""

    lower: Callable[..., Tensor | Sequence[Tensor]]
    dtypes: frozenset[DType] = frozenset([FLOAT32])  # Of the first operand.
    # Set if an empty input that has a result with elements is impossible, or is handled.
    allows_empty_input: bool = False


def _unary(operator: str) -> Rule:
    return Rule(partial(calls.unary, operator))


def _binary(operator: str) -> Rule:
    return Rule(partial(calls.binary, operator))


RULES = {
    "abs": _unary("abs"),
    "ceil": _unary("ceiling"),
    "cos": _unary("cosine"),
    "exp": _unary("exp"),
    "floor": _unary("floor"),
    "gelu": _unary("gelu"),
    "hardswish": _unary("hardswish"),
    "negate": _unary("negate"),
    "round": _unary("bankers_rounding"),
    "sigmoid": _unary("sigmoid"),
    "sin": _unary("sine"),
    "square": _unary("square"),
    "tanh": _unary("tanh"),
    "clamp": Rule(calls.clamp),
    "elu": Rule(elementwise.elu),
    "leaky_relu": Rule(elementwise.leaky_relu),
    "log": Rule(elementwise.log),
    "rsqrt": Rule(elementwise.rsqrt),
    "sign": Rule(elementwise.sign),
    "silu": Rule(elementwise.silu),
    "sqrt": Rule(elementwise.sqrt),
    "add": _binary("add"),
    "divide": _binary("divide"),
    "multiply": _binary("multiply"),
    "power": _binary("pow"),
    "prelu": _binary("prelu"),
    "squared_difference": _binary("squared_difference"),
    "subtract": _binary("subtract"),
    "fmod": Rule(elementwise.fmod),
    "maximum": Rule(partial(elementwise.extreme, "maximum")),
    "minimum": Rule(partial(elementwise.extreme, "minimum")),
    "reshape": Rule(calls.reshape, allows_empty_input=True),
    "transpose": Rule(movement.transpose),
    "slice": Rule(movement.strided_slice, allows_empty_input=True),
    "concat": Rule(movement.concat, allows_empty_input=True),
    "pad": Rule(movement.pad),
    "depth_to_space": Rule(movement.depth_to_space, allows_empty_input=True),
    "space_to_depth": Rule(movement.space_to_depth, allows_empty_input=True),
    "reduce": Rule(reduction.reduce),
    "softmax": Rule(reduction.softmax),
    "matmul": Rule(matrix.matmul),
    "attention": Rule(matrix.attention),
    "conv": Rule(convolution.conv, allows_empty_input=True),
    "conv_transpose": Rule(convolution.conv_transpose),
    "pool": Rule(pooling.pool, allows_empty_input=True),
    "argmax_pool": Rule(pooling.argmax_pool),
    "unpool": Rule(pooling.unpool),
    "resize_bilinear": Rule(pooling.resize_bilinear, allows_empty_input=True),
}


def plan(node: Node) -> list[Node] | str:
    """Return the calls that compute the outputs of `node`, or why there are none."""
    rule = RULES.get(node.op)
    if rule is None:
        return f"XNNPACK has no {node.op} operator"
    attrs = {name: value for name, value in node.attrs.items() if name != "body"}
    try:
        _check_operands(node, rule)
        with tracing() as traced, origin(node.sources):
            results = as_tuple(rule.lower(*node.inputs, **attrs))
        for call in traced:
            _check_call(call)
    except Unsupported as reason:
        return str(reason)
    if any(result.producer not in traced for result in results):
        return "it leaves a constant to fold"
    renamed = dict(zip(results, node.outputs, strict=True))
    return [
        replace(
            call,
            inputs=tuple(renamed.get(tensor, tensor) for tensor in call.inputs),
            outputs=tuple(renamed.get(tensor, tensor) for tensor in call.outputs),
        )
        for call in traced
    ]


def refusal(node: Node) -> str | None:
    """Say why XNNPACK cannot run `node`, or return None if it can."""
    result = plan(node)
    return result if isinstance(result, str) else None


def region_key(node: Node) -> frozenset[Hashable]:
    """Return a value that the nodes of one region must agree on.

    Several of XNNPACK's operators fail on an empty tensor, and only a whole region can be skipped.
    Nodes with one key have empty results at the same time.
    """
    lengths = filter(_may_be_zero, node.outputs[0].shape)
    return frozenset(cause for length in lengths for cause in _causes_of_zero(length))


def _causes_of_zero(dim: Dim) -> Iterable[Hashable]:
    """Return the symbols of `dim` if it is 0 just when one of them is, and else `dim` itself."""
    symbols = dims.symbols(dim)
    vanishes = all(dims.substitute(dim, {symbol: 0}) == 0 for symbol in symbols)
    return symbols if vanishes and dims.estimate(dim, typical=1) > 0 else [dim]


def _may_be_zero(dim: Dim) -> bool:
    return dims.bounds(dim)[0] < 1


def _check_operands(node: Node, rule: Rule) -> None:
    if node.inputs[0].dtype not in rule.dtypes:
        names = " or ".join(sorted(dtype.name for dtype in rule.dtypes))
        raise Unsupported(f"XNNPACK takes {names} here, not {node.inputs[0].dtype.name}")
    for tensor in (*node.inputs, *node.outputs):
        if tensor.size == 0:
            raise Unsupported(f"{tensor} is empty")
    if rule.allows_empty_input:
        return
    size = node.outputs[0].size
    for dim in (dim for tensor in node.inputs for dim in tensor.shape):
        if isinstance(dim, Sym) and _may_be_zero(dim) and size // dim * dim != size:
            raise Unsupported(f"length {dim} may be 0, and XNNPACK would then compute nothing")


def _check_call(call: Node) -> None:
    for tensor in (*call.inputs, *call.outputs):
        if tensor.rank > MAX_RANK:
            raise Unsupported(f"rank {tensor.rank} is over XNNPACK's limit of {MAX_RANK}")
    for name, values in call.attrs.items():
        if type(values) is tuple and max(values) > _LARGEST_PARAMETER:
            raise Unsupported(f"{name} {list(values)} does not fit in 32 bits")
