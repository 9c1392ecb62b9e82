"""Recognises the forms that exporters break activations, norms and attention into.

Each rewrite may change rounding. NaN and infinity come out where they did.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial

from xnnc.ir import ops
from xnnc.ir.dtypes import FLOATS
from xnnc.ir.graph import Node, Tensor, origin
from xnnc.passes.rewrite import Private, Rule, made_by, sources_between

_X = Polynomial([0, 1])


@dataclass(frozen=True)
class _Gated:
    """An activation of the form x * outer(function(inner(x)))."""

    name: str
    function: str
    inner: Polynomial
    outer: Polynomial
    attrs: tuple[float, ...] = ()


_CUBIC = math.sqrt(2 / math.pi) * (_X + 0.044715 * _X**3)
_GATED = (
    _Gated("silu", "sigmoid", _X, _X),
    _Gated("gelu", "erf", _X / math.sqrt(2), (1 + _X) / 2),
    _Gated("gelu_tanh", "tanh", _CUBIC, (1 + _X) / 2),
    _Gated("hardswish", "clamp", _X / 6 + 0.5, _X, (0, 1)),
    _Gated("hardswish", "clamp", _X + 3, _X / 6, (0, 6)),
)
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "square")
_DEEPEST = 6  # No activation's polynomial is nested further.
_MOST_MERGED = 64  # Each merge copies the list of source nodes.


def _polynomial(tensor: Tensor, variable: Tensor, depth: int = _DEEPEST) -> Polynomial | None:
    """Return `tensor` as a polynomial in `variable`, if it is one."""
    if tensor is variable:
        return _X
    if tensor.scalar is not None:
        return Polynomial([float(tensor.scalar)])
    node = made_by(tensor, *_ARITHMETIC)
    if not node or not depth:
        return None
    a, b = (_polynomial(node.inputs[i], variable, depth - 1) for i in (0, -1))
    if a is None or b is None:
        return None
    if node.op == "divide":
        return a / b.coef[0] if b.degree() == 0 and b.coef[0] else None
    return {"add": a + b, "subtract": a - b}.get(node.op, a * b)


def _same(a: Polynomial | None, b: Polynomial) -> bool:
    return a is not None and len(a) == len(b) and np.allclose(a.coef, b.coef, rtol=2e-6, atol=0)


def _unscaled(tensor: Tensor, *op_names: str) -> Tensor:
    """Look past operations with a scalar."""
    for _ in range(_DEEPEST):
        if not (node := made_by(tensor, *op_names)):
            break
        if node.inputs[1].scalar is not None:
            tensor = node.inputs[0]
        elif node.inputs[0].scalar is not None and node.op != "divide":
            tensor = node.inputs[1]
        else:
            break
    return tensor


def _split_scale(tensor: Tensor) -> tuple[Tensor, float]:
    """Return x and c such that `tensor` is c * x."""
    x = _unscaled(tensor, "multiply", "divide")
    line = _polynomial(tensor, x)
    return (tensor, 1.0) if line is None or line.degree() != 1 else (x, float(line.coef[1]))


def gated_activation(node: Node, _: Private) -> Tensor | None:
    """Find SiLU, GELU and hardswish, however their constants are associated."""
    if node.op != "multiply" or node.output.dtype not in FLOATS:
        return None
    for factor, gate in (node.inputs, node.inputs[::-1]):
        core = _unscaled(gate, "add", "multiply", "divide")
        for form in _GATED:
            function, outer = made_by(core, form.function), _polynomial(gate, core)
            if not function or tuple(function.attrs.values()) != form.attrs or outer is None:
                continue
            gain = outer.coef[-1] / form.outer.coef[-1]
            for x, scale in ((factor, 1.0), _split_scale(factor)):
                inner = _polynomial(function.inputs[0], x)
                if _same(inner, form.inner) and _same(outer, form.outer * gain):
                    with origin(sources_between(node, [x])):
                        return _scaled(ops.apply(form.name, x), gain * scale)
    return None


def _scaled(x: Tensor, scale: float) -> Tensor:
    return x if math.isclose(scale, 1, rel_tol=1e-6) else x * scale


def activation_scale(node: Node, _: Private) -> Tensor | None:
    """Cancel the constant that some forms apply after the gate, as in x * (1 + erf(..)) * 0.5."""
    if node.op not in ("multiply", "divide"):
        return None
    x, scale = _split_scale(node.output)
    return (
        x
        if made_by(x, *(f.name for f in _GATED)) and math.isclose(scale, 1, rel_tol=1e-6)
        else None
    )


def times_one(node: Node, _: Private) -> Tensor | None:
    if node.op not in ("multiply", "divide") or node.inputs[1].scalar != 1:
        return None
    return node.inputs[0]


def small_power(node: Node, _: Private) -> Tensor | None:
    if node.op != "power" or node.output.shape != node.inputs[0].shape:
        return None
    x, exponent = node.inputs
    match exponent.scalar:
        case 1:
            return x
        case 2:
            return ops.apply("square", x)
        case 3:
            return ops.apply("square", x) * x
    return None


def squared_difference(node: Node, private: Private) -> Tensor | None:
    difference = made_by(node.inputs[0], "subtract") if node.op == "square" else None
    if not difference or not private(difference.output) or node.output.dtype not in FLOATS:
        return None
    with origin((*difference.sources, *node.sources)):
        return ops.apply("squared_difference", *difference.inputs)


def divide_by_root(node: Node, private: Private) -> Tensor | None:
    """Turn a / sqrt(b) into a * rsqrt(b), which gives an exported norm the form of ONNX's own."""
    root = made_by(node.inputs[1], "sqrt") if node.op == "divide" else None
    if not root or not private(root.output):
        return None
    numerator = node.inputs[0]
    if numerator.scalar != 1 and root.output.shape == node.output.shape:
        return None
    with origin((*root.sources, *node.sources)):
        inverse = ops.apply("rsqrt", root.inputs[0])
    return inverse if numerator.scalar == 1 else numerator * inverse


def bound_to_clamp(node: Node, _: Private) -> Tensor | None:
    if node.op not in ("minimum", "maximum") or node.output.dtype not in FLOATS:
        return None
    for x, bound in (node.inputs, node.inputs[::-1]):
        if bound.scalar is not None and not math.isnan(bound.scalar):
            low, high = (bound.scalar, np.inf) if node.op == "maximum" else (-np.inf, bound.scalar)
            return ops.apply("clamp", x, low=low, high=high)
    return None


def merge_clamps(node: Node, private: Private) -> Tensor | None:
    inner = made_by(node.inputs[0], "clamp") if node.op == "clamp" else None
    if not inner or not private(inner.output) or len(inner.sources) >= _MOST_MERGED:
        return None
    low, high = (min(max(v, node.attrs["low"]), node.attrs["high"]) for v in inner.attrs.values())
    with origin((*inner.sources, *node.sources)):
        return ops.apply("clamp", inner.inputs[0], low=low, high=high)


def _split_scale_of_view(tensor: Tensor, depth: int = _DEEPEST) -> tuple[Tensor, float]:
    """Do as `_split_scale`, also through transposes and reshapes."""
    x, scale = _split_scale(tensor)
    view = made_by(x, "transpose", "reshape") if depth else None
    source, inner_scale = _split_scale_of_view(view.inputs[0], depth - 1) if view else (x, 1.0)
    return (ops.rebuild(view, [source])[0] if view and inner_scale != 1 else x), scale * inner_scale


def _unguarded(weights: Tensor) -> Tensor | None:
    """Return p, if `weights` is where(isnan(p), 0, p)."""
    where = made_by(weights, "where")
    negation = made_by(where.inputs[0], "not") if where else None
    test = made_by(negation.inputs[0], "equal") if negation else None
    if not where or not test or where.inputs[1].scalar != 0:
        return None
    return where.inputs[2] if test.inputs == (where.inputs[2],) * 2 else None


def attention(node: Node, private: Private) -> Tensor | None:
    """Find softmax(scale * query key + mask) value. The scale may be on any of the operands."""

    def sole(tensor: Tensor, op: str) -> Node | None:
        return made_by(tensor, op) if private(tensor) else None

    if node.op != "matmul" or len(node.inputs) > 2 or not private(node.inputs[0]):
        return None
    (weights, value), unguarded = node.inputs, _unguarded(node.inputs[0])
    softmax = made_by(weights if unguarded is None else unguarded, "softmax")
    if not softmax or softmax.attrs["axis"] != weights.rank - 1:
        return None
    logits = softmax.inputs[0]
    masked = sole(logits, "add")
    for scaled, *masks in (masked.inputs, masked.inputs[::-1]) if masked else [(logits,)]:
        scores, scale = _split_scale(scaled)
        product = sole(scores, "matmul")
        if not product or len(product.inputs) > 2 or not private(scaled):
            continue
        batches = {t.shape[:-2] for t in (*product.inputs, value, logits)}
        if len(batches) == 1 and scores.shape == logits.shape:
            (query, query_scale), (key, key_scale) = map(_split_scale_of_view, product.inputs)
            with origin(sources_between(node, [*product.inputs, value, *masks])):
                operands = (query, ops.move_axis(key, -1, -2), value, *masks)
                scale *= query_scale * key_scale
                return ops.attention(*operands, scale=scale, guarded=unguarded is not None)
    return None


# Later rules look for what these make.
SPELLINGS: tuple[Rule, ...] = (times_one, small_power, bound_to_clamp, divide_by_root)
IDIOMS: tuple[Rule, ...] = (
    gated_activation,
    activation_scale,
    squared_difference,
    merge_clamps,
    attention,
)
