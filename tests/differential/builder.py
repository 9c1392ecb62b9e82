"""Grows a random graph, running each node as it is added, so that only sound nodes stay.

A graph has one or several runs. A dimension is an int, or a tuple with its size in each run.
"""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import helper

from tests.differential import conditioning
from tests.differential.references import NoAnswer, describe, make_model, reads, run_onnxruntime

FLOAT32 = ("float32",)
FLOATS = ("float32",) * 12 + ("float16", "float64")
SIGNED = (*FLOATS, "int32", "int32", "int64", "int64", "int8", "int16")
NUMBERS = (*SIGNED, "uint8", "uint16", "uint32")
ANY = (*NUMBERS, "bool")

_SMALL = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7)
_AROUND_VECTORS = (8, 9, 11, 13, 15, 16, 17, 23, 24, 31, 32, 33)
_WIDE = (32, 40, 47, 48, 63, 64, 65, 72, 96, 100)
_MOST_ELEMENTS = 300_000


class Unfit(Exception):
    """What a motif proposed does not suit this graph."""


def require(condition):
    if not condition:
        raise Unfit


def is_static(dim):
    return isinstance(dim, int)


def smallest(dim):
    return int(np.min(dim))


def dims_of(arrays):
    """Return the shape that one tensor has over all the runs."""
    sizes = zip(*(array.shape for array in arrays), strict=True)
    return [dim[0] if len(set(dim)) == 1 else dim for dim in sizes]


def describe_input(name, arrays):
    """Dimensions that vary alike get one name."""
    dims = [d if is_static(d) else "n_" + "_".join(map(str, d)) for d in dims_of(arrays)]
    return describe(name, arrays[0].dtype, dims)


@dataclass(eq=False)
class Value:
    name: str
    kind: str  # "input", "constant" or "result"
    arrays: list  # For each run.
    twins: list  # For each of conditioning.TWIN_SIGNS, for each run.

    def __post_init__(self):
        self.shape = dims_of(self.arrays)
        self.rank = len(self.shape)
        self.dtype = self.arrays[0].dtype.name
        self.is_empty = any(array.size == 0 for array in self.arrays)


@cache
def _keywords(op):
    """Return the attribute and input names that an operator has had in any opset."""
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if s.name == op]
    return {name for s in schemas for name in (*s.attributes, *(i.name for i in s.inputs))}


class Builder(random.Random):
    """The graph so far, and the source of every random choice in it."""

    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)
        newest = onnx.defs.onnx_opset_version()
        self.opset = self.choice([self.randint(7, newest), self.randint(11, 21)])
        self.runs = 3 if self.chance(0.25) else 1
        self.nodes = []
        self.values = []
        self.operands = []  # The values that a later node may pick.

    @contextmanager
    def attempt(self):
        """Undo whatever the block added if it raises Unfit."""
        before = self.nodes[:], self.values[:], self.operands[:]
        try:
            yield
        except Unfit:
            self.nodes, self.values, self.operands = before

    # Choices

    def chance(self, probability):
        return self.random() < probability

    def maybe(self, value, probability=0.5):
        """None leaves an attribute or input to its default."""
        return value if self.chance(probability) else None

    def flag(self):
        return self.choice([None, 0, 1])

    def size(self):
        return self.choice(self.choice([_SMALL, _SMALL, _AROUND_VECTORS]))

    def channels(self):
        return self.choice(self.choice([_SMALL, _AROUND_VECTORS, _WIDE]))

    def dynamic(self, draw):
        """Return a dimension from `draw`, which in a graph of several runs often varies."""
        sizes = tuple(draw() for _ in range(self.runs))
        return sizes if len(set(sizes)) > 1 and self.chance(0.6) else sizes[0]

    def shape(self, rank):
        sizes = [self.size] * min(rank, 3) + [lambda: self.randint(1, 3)] * (rank - 3)
        shape = [self.dynamic(draw) for draw in self.sample(sizes, rank)]
        if shape and self.chance(0.04):
            shape[self.randrange(rank)] = self.dynamic(lambda: self.choice([0, 0, 2]))
        return shape

    def spell(self, axis, rank):
        """Count an axis from either end, where the opset allows."""
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def axis(self, x, where=lambda dim: True):
        axes = [axis for axis, dim in enumerate(x.shape) if where(dim)]
        require(axes)
        return self.spell(self.choice(axes), x.rank)

    def axes(self, rank):
        return [self.spell(axis, rank) for axis in self.sample(range(rank), self.randint(1, rank))]

    # Values

    def pick(self, dtypes=ANY, ranks=range(7), shape=None, empty=True):
        """Return a value, most often the latest that suits. Now and then it is a new input."""
        suitable = [
            value
            for value in self.operands
            if value.dtype in dtypes and value.rank in ranks and (empty or not value.is_empty)
        ]
        if suitable:
            return suitable[-1] if self.chance(0.7) else self.choice(suitable)
        require(not self.operands or self.chance(0.1))
        rank = self.choices(ranks, [(1, 2, 4, 5, 5, 2, 1)[rank] for rank in ranks])[0]
        value = self.input((shape or self.shape)(rank), self.choice(dtypes))
        require(empty or not value.is_empty)
        self.operands.append(value)
        return value

    def draw(self, shape, dtype, scale=1.0, between=None):
        if between:
            floating = np.dtype(dtype).kind == "f"
            array = (self.arrays.uniform if floating else self.arrays.integers)(*between, shape)
        elif dtype == "bool":
            array = self.arrays.random(shape) < 0.5
        elif np.dtype(dtype).kind == "f":
            array = self.arrays.standard_normal(shape) * scale
        else:
            array = self.arrays.integers(0 if dtype.startswith("u") else -9, 10, shape)
        return np.asarray(array, dtype)

    def input(self, shape, dtype="float32", **distribution):
        shapes = [[d if is_static(d) else d[run] for d in shape] for run in range(self.runs)]
        require(max(map(math.prod, shapes)) <= _MOST_ELEMENTS)
        return self._source("input", [self.draw(s, dtype, **distribution) for s in shapes])

    def constant(self, data, dtype=None):
        return self._source("constant", [np.asarray(data, dtype)] * self.runs)

    def weight(self, shape, dtype="float32", as_input=0.1, **distribution):
        """Return a new operand: a constant, unless by chance or because its shape varies."""
        if self.chance(as_input) or not all(map(is_static, shape)):
            return self.input(shape, dtype, **distribution)
        require(math.prod(shape) <= _MOST_ELEMENTS)
        return self.constant(self.draw(shape, dtype, **distribution))

    def like(self, x):
        """Return another value of the same shape and dtype, from the graph if it has one."""
        alike = [v for v in self.operands if (v.shape, v.dtype) == (x.shape, x.dtype) and v != x]
        return self.choice(alike) if alike else self.weight(x.shape, x.dtype, as_input=0.7)

    def broadcastable(self, shape):
        """Return a shape that broadcasts to `shape`."""
        kept = self.choice([0, 0.5, 0.5, 1])
        tail = shape[self.choice([0, self.randint(0, len(shape))]) :]
        return [dim if self.chance(kept) else 1 for dim in tail]

    def partner(self, x, dtype=None, **distribution):
        """Return a value that broadcasts with `x`, and sometimes stretches it."""
        if not dtype and not distribution and self.chance(0.4):
            return self.like(x) if self.chance(0.9) else x
        shape = [self.size() if dim == 1 and self.chance(0.2) else dim for dim in x.shape]
        shape = [self.randint(1, 3)] * self.chance(0.1) + self.broadcastable(shape)
        return self.weight(shape, dtype or x.dtype, as_input=0.4, **distribution)

    def _source(self, kind, arrays):
        twins = [arrays] * len(conditioning.TWIN_SIGNS)
        self.values.append(Value(f"{kind[0]}{len(self.values)}", kind, arrays, twins))
        return self.values[-1]

    # Nodes

    def add(self, op, *inputs, outputs=1, reusable=True, **keywords):
        """Add a node and return its first output.

        A keyword becomes an attribute or an input, whichever it is in this opset, or is dropped if
        it is neither yet. Plain numbers become constants: floats take the first input's dtype.
        """
        assert keywords.keys() <= _keywords(op), f"{op} never had one of {list(keywords)}"
        require(onnx.defs.has(op, self.opset))
        schema = onnx.defs.get_schema(op, self.opset)
        given = {name: value for name, value in keywords.items() if value is not None}
        attributes = {name: value for name, value in given.items() if name in schema.attributes}
        require(not any(isinstance(value, Value) or value == [] for value in attributes.values()))
        inputs = [*inputs, *(given.get(formal.name) for formal in schema.inputs[len(inputs) :])]
        while inputs[-1] is None:
            inputs.pop()
        names = [self._name_operand(operand, inputs) for operand in inputs]
        results = [f"v{len(self.values) + index}" for index in range(outputs)]
        node = helper.make_node(op, names, results, f"{op}_{len(self.nodes)}", **attributes)

        by_name = {value.name: value for value in self.values}
        operands = [by_name[name] for name in reads(node)]
        self._validate(node, operands, [])  # First, as ONNX Runtime can crash on an invalid node.
        values = self._evaluate(node, operands)
        self._validate(node, operands, values)
        self.nodes.append(node)
        self.values += values
        if reusable:
            self.operands += reversed(values)
        return values[0]

    def _name_operand(self, operand, inputs):
        if operand is None:
            return ""
        if isinstance(operand, float):
            operand = self.constant(operand, inputs[0].dtype)
        elif isinstance(operand, list | int):
            operand = self.constant(operand, "int64")
        elif isinstance(operand, np.ndarray):
            operand = self.constant(operand)
        return operand.name

    def _validate(self, node, operands, results):
        """Require that the checker accepts the node, and infers the shapes that it really has."""

        def static(value):
            return describe(value.name, value.arrays[0].dtype, value.arrays[0].shape)

        inputs = [static(value) for value in operands if value.kind != "constant"]
        constants = {value.name: value.arrays[0] for value in operands if value.kind == "constant"}
        model = make_model([node], inputs, list(map(static, results)), constants, self.opset)
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise Unfit from error

    def _evaluate(self, node, operands):
        op, seed, runs = node.op_type, self.getrandbits(32), range(self.runs)
        feeds = [{value.name: value.arrays[run] for value in operands} for run in runs]
        for twin, sign in enumerate(conditioning.TWIN_SIGNS):
            for run in runs:
                feed = {value.name: value.twins[twin][run] for value in operands}
                first = node.input[0] or operands[0].name
                feeds.append(
                    feed | {first: conditioning.jitter_operand(op, feed[first], sign, seed)}
                )
        try:
            answers = run_onnxruntime(node, self.opset, feeds)
        except NoAnswer as error:
            raise Unfit from error

        values = []
        for name, results in zip(node.output, zip(*answers, strict=True), strict=True):
            require(all(r.size <= _MOST_ELEMENTS and r.ndim == results[0].ndim for r in results))
            arrays, *twins = (results[i : i + self.runs] for i in range(0, len(feeds), self.runs))
            twins = [
                [conditioning.jitter_result(op, array, sign, seed) for array in twin]
                for twin, sign in zip(twins, conditioning.TWIN_SIGNS, strict=True)
            ]
            require(all(map(conditioning.is_stable, arrays, zip(*twins, strict=True))))
            values.append(Value(name, "result", list(arrays), twins))
        return values
