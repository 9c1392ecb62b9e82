"""Simplifies a region's calls. Neighbours merge if nothing else reads the value between them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xnnc.ir.dtypes import FLOAT16, FLOAT32
from xnnc.ir.graph import DType, Graph, Node, Tensor
from xnnc.xnn_target.calls import Bounds, Sizes, UnaryParams
from xnnc.xnn_target.values import Coded

# Gives the call that makes a tensor, if the tensor has only one reader.
PrivateProducer = Callable[[Tensor], Node | None]
# What each of some calls becomes. None removes it.
Edits = dict[Node, Node | None]


def simplify(graph: Graph) -> Graph:
    graph = _without_unread_calls(_without_repeated_conversions(graph))
    for fusion in (_fuse_clamp, _fuse_round_trip, _fuse_transpose):
        graph = _apply(fusion, graph)
    return graph


def _is_conversion(call: Node) -> bool:
    return call.attrs.get("type") == "xnn_unary_convert"


def _without_repeated_conversions(graph: Graph) -> Graph:
    """Round or widen a tensor once, however many products read it."""
    first: dict[Hashable, Tensor] = {}
    same: dict[Tensor, Tensor] = {}
    calls = []
    for call in graph.nodes:
        inputs = tuple(same.get(tensor, tensor) for tensor in call.inputs)
        calls.append(replace(call, inputs=inputs))
        if _is_conversion(call):
            coding = call.output.coding if isinstance(call.output, Coded) else None
            if coding or inputs[0].dtype == FLOAT16:
                key = (inputs[0], coding.after_rank if coding else call.output.dtype)
                same[call.output] = first.setdefault(key, call.output)
    return Graph(graph.inputs, calls, graph.outputs)


def _without_unread_calls(graph: Graph) -> Graph:
    """Drop the calls that no output needs: XNNPACK aborts when it finds a chain of them."""
    needed, kept = set(graph.outputs), []
    for call in reversed(graph.nodes):
        if not needed.isdisjoint(call.outputs):
            kept.append(call)
            needed.update(call.inputs)
    return Graph(graph.inputs, kept[::-1], graph.outputs)


def _apply(fusion: Callable[[Node, PrivateProducer], Edits], graph: Graph) -> Graph:
    """Try `fusion` on each call in turn. It may edit that call and earlier ones."""
    calls: list[Node | None] = list(graph.nodes)
    positions = {tensor: index for index, call in enumerate(graph.nodes) for tensor in call.outputs}

    def private_producer(tensor: Tensor) -> Node | None:
        is_private = tensor in positions and len(graph.users.get(tensor, ())) <= 1
        return calls[positions[tensor]] if is_private else None

    for call in graph.nodes:
        edits = fusion(call, private_producer)
        for index, edited in [(positions[old.output], new) for old, new in edits.items()]:
            calls[index] = edited
            if edited:
                positions[edited.output] = index
    return Graph(graph.inputs, [call for call in calls if call], graph.outputs)


def _bounds_of(call: Node) -> Bounds | None:
    if call.attrs.get("type") == "xnn_unary_clamp":
        return Bounds(*call.attrs["params"].values)
    return call.attrs.get("bounds")


def _merged_sources(*calls: Node) -> tuple[int, ...]:
    return tuple(dict.fromkeys(source for call in calls for source in call.sources))


def _converts(call: Node, source: DType, result: DType) -> bool:
    return _is_conversion(call) and (call.inputs[0].dtype, call.output.dtype) == (source, result)


def _commutes(call: Node, bounds: Sequence[float]) -> bool:
    """Say whether clamping before `call` gives the same as clamping after it."""
    if _converts(call, FLOAT16, FLOAT32) or _converts(call, FLOAT32, FLOAT16):
        with np.errstate(over="ignore"):
            return np.array_equal(np.array(bounds, FLOAT16), bounds)
    return call.op == "static_reshape"


def _fuse_round_trip(narrowing: Node, private_producer: PrivateProducer) -> Edits:
    """Drop a conversion to float32 and back, which a fused clamp leaves behind."""
    is_narrowing = _converts(narrowing, FLOAT32, FLOAT16)
    widening = private_producer(narrowing.inputs[0]) if is_narrowing else None
    if not widening or not _converts(widening, FLOAT16, FLOAT32):
        return {}
    source = private_producer(widening.inputs[0])
    if not source:
        return {}
    return {source: replace(source, outputs=narrowing.outputs), widening: None, narrowing: None}


def _fuse_clamp(clamp: Node, private_producer: PrivateProducer) -> Edits:
    """Move a clamp into the bounds of the call before it, through reshapes and float casts.

    This must leave XNNPACK nothing to fuse: its own version overwrites a convolution's padding
    when the range excludes 0, and merges ranges that do not overlap wrongly.
    """
    if clamp.attrs.get("type") != "xnn_unary_clamp":
        return {}
    low, high = clamp.attrs["params"].values
    previous = producer = private_producer(clamp.inputs[0])
    while producer and _commutes(producer, (low, high)):
        producer = private_producer(producer.inputs[0])
    if not previous or not producer or (inner := _bounds_of(producer)) is None:
        return {}
    bounds = Bounds(*(min(max(end, low), high) for end in inner))
    change = (
        {"params": UnaryParams("clamp", bounds)} if producer.op == "unary" else {"bounds": bounds}
    )
    sources = _merged_sources(producer, clamp)
    edited = {producer: replace(producer, attrs={**producer.attrs, **change}, sources=sources)}
    last = replace(edited.get(previous, previous), outputs=clamp.outputs)
    return {**edited, previous: last, clamp: None}


def _swap_last(items: Sequence[Any]) -> tuple[Any, ...]:
    return (*items[:-2], items[-1], items[-2])


def _fuse_transpose(product: Node, private_producer: PrivateProducer) -> Edits:
    """Let a matrix product transpose its right operand, which it has to repack anyway."""
    if product.op != "batch_matrix_multiply":
        return {}
    left, right = product.inputs
    transpose = private_producer(right)
    if not transpose or transpose.op != "static_transpose" or left is right:
        return {}
    perm = _swap_last(transpose.attrs["perm"].items)
    if perm[-1] != right.rank - 1:
        return {}
    rest: Node | None = None
    operand = transpose.inputs[0]
    if perm != tuple(range(right.rank)):  # What remains moves whole rows, which is cheap.
        operand = Tensor(_swap_last(right.shape), right.dtype)
        rest = replace(
            transpose, attrs={**transpose.attrs, "perm": Sizes(perm)}, outputs=(operand,)
        )
    attrs = {"flags": "XNN_FLAG_TRANSPOSE_B"}
    sources = _merged_sources(product, transpose)
    fused = replace(product, inputs=(left, operand), attrs=attrs, sources=sources)
    return {transpose: rest, product: fused}
