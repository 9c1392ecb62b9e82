"""Keeps images channels-last from one convolution to the next.

A frontend wraps each window operator in transposes. These rules move every transpose toward the
outputs until it meets its inverse. They are exact.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from xnnc.ir import ops
from xnnc.ir.dims import Shape
from xnnc.ir.graph import Node, Tensor, origin
from xnnc.ir.ops.movement import reshape_groups
from xnnc.passes.rewrite import Private, Rule, made_by, weight

T = TypeVar("T")


def _inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def _untransposed(values: Sequence[T], perm: Sequence[int]) -> tuple[T, ...]:
    return tuple(values[axis] for axis in _inverse(perm))


def _best_transpose(operands: Sequence[Tensor]) -> Node | None:
    """Return a transpose that covers at least half of the operands' run-time elements."""
    sizes = {t: weight(t) for t in operands if t.data is None}
    found = [node for tensor in sizes if (node := made_by(tensor, "transpose"))]
    for candidate in found:
        covered = sum(sizes[node.output] for node in found if node.attrs == candidate.attrs)
        if 2 * covered >= sum(sizes.values()):
            return candidate
    return None


def _attrs_before(node: Node, perm: Sequence[int]) -> dict[str, Any]:
    """Restate the attributes that name axes for the untransposed operands."""
    attrs = dict(node.attrs)
    for key in attrs.keys() & {"shape", "starts", "steps", "pads"}:
        attrs[key] = _untransposed(attrs[key], perm)
    if "axis" in attrs:
        attrs["axis"] = perm[attrs["axis"]]
    if "axes" in attrs:
        attrs["axes"] = tuple(perm[axis] for axis in attrs["axes"])
    return attrs


_ALL_OPERANDS = ops.POINTWISE | {"concat"}
_FIRST_OPERAND = {"reduce", "cumulate", "softmax", "slice", "pad", "broadcast", "take"}


def sink_transpose(node: Node, _: Private) -> Tensor | None:
    """Turn op(transpose(x)) into transpose(op(x))."""
    if node.op not in _ALL_OPERANDS and node.op not in _FIRST_OPERAND:
        return None
    moved = node.inputs if node.op in _ALL_OPERANDS else node.inputs[:1]
    transpose = _best_transpose(moved)
    if not transpose or node.output.rank != moved[0].rank:
        return None
    perm = transpose.attrs["perm"]
    inputs = [*(ops.transpose(x, _inverse(perm)) for x in moved), *node.inputs[len(moved) :]]
    attrs = _attrs_before(node, perm)
    if node.op == "softmax":
        result = ops.softmax(inputs[0], axis=attrs["axis"])
    else:
        (result,) = ops.rebuild(node, inputs, **attrs)
    with origin(transpose.sources):
        return ops.transpose(result, perm)


def _commute(source: Shape, perm: Sequence[int], result: Shape) -> tuple[Shape, list[int]] | None:
    """Restate "transpose `source`, then reshape to `result`" as a reshape, then a transpose."""
    groups = reshape_groups(tuple(source[axis] for axis in perm), result)
    moving = [axis for axis, dim in enumerate(source) if dim != 1]
    place: dict[int, tuple[int, int]] = {}
    for old, new in groups:
        run = [moving.index(perm[axis]) for axis in old]
        if run != list(range(run[0], run[0] + len(run))):
            return None
        place |= {axis: (run[0], axis) for axis in new}
    if not groups:
        return None
    # An axis of length 1 stays with the next real one: [N, C, 1, L] is then an image one row high.
    for axis in reversed(range(len(result))):
        leading = axis == 0 or axis + 1 == len(result)
        place.setdefault(
            axis, (-1 if axis == 0 else len(source) if leading else place[axis + 1][0], axis)
        )
    order = sorted(place, key=place.__getitem__)
    return tuple(result[axis] for axis in order), _inverse(order)


def sink_through_reshape(node: Node, _: Private) -> Tensor | None:
    """Turn reshape(transpose(x)) into transpose(reshape(x)), if merged axes are adjacent in x."""
    transpose = made_by(node.inputs[0], "transpose") if node.op == "reshape" else None
    if not transpose:
        return None
    x = transpose.inputs[0]
    commuted = _commute(x.shape, transpose.attrs["perm"], node.output.shape)
    if not commuted:
        return None
    reshaped = ops.view(x, commuted[0])
    with origin(transpose.sources):
        return ops.transpose(reshaped, commuted[1])


def merge_across_reshape(node: Node, private: Private) -> Tensor | None:
    """Turn transpose(reshape(transpose(x))) into one transpose, as a channel shuffle needs."""
    reshape = made_by(node.inputs[0], "reshape") if node.op == "transpose" else None
    if not reshape or not made_by(x := reshape.inputs[0], "transpose") or not private(x):
        return None
    # Read backward, from the result to x, this is again a transpose followed by a reshape.
    commuted = _commute(node.output.shape, _inverse(node.attrs["perm"]), x.shape)
    return (
        ops.view(ops.transpose(x, _inverse(commuted[1])), node.output.shape) if commuted else None
    )


def transpose_to_reshape(node: Node, _: Private) -> Tensor | None:
    """Moving only axes of length 1 moves no element."""
    if node.op != "transpose":
        return None
    moving = [axis for axis in node.attrs["perm"] if node.inputs[0].shape[axis] != 1]
    return ops.view(node.inputs[0], node.output.shape) if moving == sorted(moving) else None


SINK_TRANSPOSES: tuple[Rule, ...] = (sink_transpose, sink_through_reshape, merge_across_reshape)
