"""Sequences and optionals, which exist only while importing: as lists, and as a value or None."""

from onnx import TypeProto

from xnnc.core.errors import Unsupported
from xnnc.ir import dims, ops
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import INT64
from xnnc.ir.graph import Tensor, constant
from xnnc.ir.limits import MAX_SEQUENCE
from xnnc.relay_frontend.arguments import Body, Table, Value, dims_of, known_int
from xnnc.relay_frontend.converters.shapes import cut


def _position(position: Tensor, length: int, last: int) -> int:
    index = known_int(position, "a position in a sequence")
    if not -length <= index <= last:
        raise Unsupported(f"position {index} is out of range for a sequence of {length}")
    return index + length if index < 0 else index


def at(sequence: list[Tensor], position: Tensor) -> Tensor:
    if position.is_constant or len({tensor.type for tensor in sequence}) != 1:
        return sequence[_position(position, len(sequence), len(sequence) - 1)]
    index = ops.check_index(ops.reshape(position, ()), length=len(sequence))
    return ops.take(concat_from_sequence(sequence, axis=0, new_axis=1), index, axis=0)


def insert(sequence: list[Tensor], tensor: Tensor, position: Tensor | None = None) -> list[Tensor]:
    length = len(sequence)
    index = length if position is None else _position(position, length, length)
    return [*sequence[:index], tensor, *sequence[index:]]


def erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    index = _position(
        constant(-1) if position is None else position, len(sequence), len(sequence) - 1
    )
    return sequence[:index] + sequence[index + 1 :]


def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int
) -> list[Tensor]:
    axis = ops.axis_of(axis, x.rank)
    if split is not None and split.rank:
        return list(cut(x, axis, dims_of(split)))
    length, piece = int(x.shape[axis]), 1 if split is None else known_int(split, "a piece's length")
    if piece < 1 or length > piece * MAX_SEQUENCE:
        raise Unsupported(f"pieces of {piece} do not make a sequence of at most {MAX_SEQUENCE}")
    lengths: list[Dim] = [dims.minimum(piece, length - start) for start in range(0, length, piece)]
    pieces = cut(x, axis, lengths)
    return [ops.squeeze(p, axis) if split is None and not keepdims else p for p in pieces]


def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int) -> Tensor:
    if not sequence:
        raise Unsupported("the sequence is empty")
    return ops.concat(*(ops.unsqueeze(x, axis) if new_axis else x for x in sequence), axis=axis)


def sequence_map(
    first: list[Tensor], *others: Value, body: Body, outputs: int
) -> tuple[Value, ...]:
    columns = [other if isinstance(other, list) else [other] * len(first) for other in others]
    results = [body(*arguments) for arguments in zip(first, *columns, strict=True)]
    return tuple([result[index] for result in results] for index in range(outputs))


def optional(value: Value = None, *, type: TypeProto | None = None) -> Value:
    return value


def get_element(value: Value) -> Value:
    if value is None:
        raise Unsupported("the optional is empty")
    return value


CONVERTERS: Table = {
    "ConcatFromSequence": concat_from_sequence,
    "Optional": optional,
    "OptionalGetElement": get_element,
    "OptionalHasElement": lambda value=None: constant(value is not None),
    "SequenceAt": at,
    "SequenceConstruct": lambda *tensors: list(tensors),
    "SequenceEmpty": lambda *, dtype=None: [],
    "SequenceErase": erase,
    "SequenceInsert": insert,
    "SequenceLength": lambda sequence: constant(len(sequence), INT64),
    "SequenceMap": sequence_map,
    "SplitToSequence": split_to_sequence,
}
