"""Writes TIR as straight-line Python.

Indices are `Dim` polynomials, so an address can be inspected before it is emitted: how it depends
on the lane symbol decides between a vector load, a broadcast and a gather.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import tvm
from tvm import ir, tirx

from xnnc.ir import dims
from xnnc.ir.dims import Atom, Dim, Sym, Terms

T = TypeVar("T")
Operand: TypeAlias = "Value | float"


@functools.cache
def _type(dtype: str, lanes: int) -> Any:
    return ir.PrimType(dtype if lanes == 1 else f"{dtype}x{lanes}")


@functools.cache
def _intrinsic_id(name: str) -> Any:
    return tirx.IntImm("uint32", tvm.target.codegen.llvm_lookup_intrinsic_id(name))


@functools.cache
def _local_type(element: Any, count: int) -> Any:
    return tirx.decl_buffer([_int(count)], element, scope="local", layout=None).ty


@functools.lru_cache(maxsize=4096)
def _int(value: int, dtype: str = "int32") -> Any:
    return tirx.IntImm(dtype, value)


_ORIGIN = [_int(0)]
# TVM takes a bool to be a byte wide, and so cannot spell this cast.
_AS_BITS = """
define linkonce_odr i64 @{name}(<{lanes} x i1> %lanes) {{
  %bits = bitcast <{lanes} x i1> %lanes to i{lanes}
  %word = {widen} i{lanes} %bits to i64
  ret i64 %word
}}
"""


def _binary(node: Any, *, swap: bool = False, result: str = "") -> Callable[..., Value]:
    def method(self: Value, other: Operand) -> Value:
        a, b = self.code.unify(*((other, self) if swap else (self, other)))
        return self.code.bind(node(a.expr, b.expr), result or a.dtype, a.lanes)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar or vector in a register. Scalars and Python numbers broadcast."""

    code: Code
    expr: Any
    dtype: str
    lanes: int

    __add__ = __radd__ = _binary(tirx.Add)
    __mul__ = __rmul__ = _binary(tirx.Mul)
    __sub__, __rsub__ = _binary(tirx.Sub), _binary(tirx.Sub, swap=True)
    # As in C, integers round toward zero.
    __truediv__, __rtruediv__ = _binary(tirx.Div), _binary(tirx.Div, swap=True)
    __mod__ = _binary(tirx.Mod)
    __lt__, __le__ = _binary(tirx.LT, result="bool"), _binary(tirx.LE, result="bool")
    __gt__, __ge__ = _binary(tirx.GT, result="bool"), _binary(tirx.GE, result="bool")
    __and__, __or__ = _binary(tirx.BitwiseAnd), _binary(tirx.BitwiseOr)
    __xor__ = _binary(tirx.BitwiseXor)
    __lshift__, __rshift__ = _binary(tirx.LShift), _binary(tirx.RShift)
    equals = _binary(tirx.EQ, result="bool")

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def bits(self) -> int:
        return 8 if self.dtype == "bool" else int(self.dtype.lstrip("floatuin"))

    def __neg__(self) -> Value:
        return self * -1 if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self.code.bind(tirx.BitwiseNot(self.expr), self.dtype, self.lanes)

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        a, b = self.code.unify(if_true, if_false, lanes=self.lanes)
        return self.code.bind(tirx.Select(self.expr, a.expr, b.expr), a.dtype, a.lanes)

    def fma(self, factor: Operand, addend: Operand) -> Value:
        """Return self * factor + addend, fused where the CPU can."""
        if not self.is_float:
            return self * factor + addend
        return self.code.intrinsic("llvm.fmuladd", self, factor, addend)

    def cast(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return ~self.equals(0)
        return self.code.bind(tirx.Cast(_type(dtype, self.lanes), self.expr), dtype, self.lanes)

    def reinterpret(self, dtype: str, lanes: int = 0) -> Value:
        if dtype == self.dtype:
            return self
        lanes = lanes or self.lanes
        call = ir.Call("tirx.reinterpret", [self.expr], ret_ty=_type(dtype, lanes))
        return self.code.bind(call, dtype, lanes)

    def spread(self, lanes: int) -> Value:
        """Broadcast a scalar."""
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        return Value(self.code, tirx.Broadcast(self.expr, lanes), self.dtype, lanes)

    def tiled(self, count: int) -> Value:
        """Repeat a vector of 32 bits, as one broadcast."""
        word = self.reinterpret("int32", 1).spread(count)
        return word.reinterpret(self.dtype, count * self.lanes)

    def any(self) -> Value:
        """Say whether any lane of a bool is set."""
        if self.lanes == 1:
            return self
        return self.code.intrinsic("llvm.vector.reduce.or", self, result=("bool", 1))

    def as_bits(self) -> Value:
        """Return up to 64 lanes of bools as the bits of a uint64."""
        if self.lanes == 1:
            return self.cast("uint64")
        name, widen = f"bits_{self.lanes}", "bitcast" if self.lanes == 64 else "zext"
        definition = _AS_BITS.format(name=name, lanes=self.lanes, widen=widen)
        return self.code.call_llvm(definition, name, [self], "uint64", 1)

    def trailing_zeros(self) -> Value:
        is_never_zero = Value(self.code, _int(1, "bool"), "bool", 1)
        return self.code.call("llvm.cttz", [self, is_never_zero], self.dtype, self.lanes)

    def pick(self, lanes: Iterable[int]) -> Value:
        return self.code.shuffle([self], lanes)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that holds elements of one type, addressed by element."""

    code: Code
    var: Any
    dtype: str

    def load(self, address: Dim) -> Value:
        index, lanes = self.code.address(address)
        return self.code.bind(tirx.BufferLoad(self.var, [index]), self.dtype, lanes)

    def store(self, address: Dim, value: Operand) -> None:
        index, lanes = self.code.address(address)
        stored = self.code.as_value(value, self.dtype).spread(lanes)
        self.code.emit(tirx.BufferStore(self.var, stored.expr, [index]))

    def prefetch(self, address: Dim) -> None:
        """Ask for a line to be brought near, though not into the first-level cache."""
        pointer = tirx.address_of(tirx.BufferLoad(self.var, [self.code.integer(address).expr]))
        self.code.emit(
            tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", pointer, 0, 2, 1))
        )


class Cell:
    """A variable, which LLVM keeps in a register."""

    def __init__(self, initial: Value) -> None:
        self.code, self.dtype, self.lanes = initial.code, initial.dtype, initial.lanes
        self._stored = "uint8" if self.dtype == "bool" else self.dtype
        self.var = self.code.allocate(_type(self._stored, self.lanes), 1)
        self.set(initial)

    def get(self) -> Value:
        load = tirx.BufferLoad(self.var, _ORIGIN)
        return self.code.bind(load, self._stored, self.lanes).cast(self.dtype)

    def set(self, value: Operand) -> None:
        stored = self.code.as_value(value, self.dtype).cast(self._stored).spread(self.lanes)
        self.code.emit(tirx.BufferStore(self.var, stored.expr, _ORIGIN))

    def on_change(self, index: Dim) -> Iterator[None]:
        """Take `index` as the new value, and run the body if it differs from the last."""
        last, new = self.get(), self.code.integer(index)
        self.set(new)
        return self.code.when(~last.equals(new))


class Code:
    """The body of one `xnnc_kernel`, as runtime.h declares it.

    Loops are generators that run their body at most once: `for i in code.loop(n): ...`.
    """

    def __init__(self, index_type: str) -> None:
        self.index_type = index_type
        self._largest_index = int(np.iinfo(index_type).max) // 2
        self.arguments: list[Any] = []  # What the caller must put in each slot.
        self.scratch_bytes: Dim = 0
        self.gathers = self.strided = 0  # How many accesses so far were not contiguous.
        self._prologue: list[Any] = []
        self._statements: list[list[Any]] = [[]]
        self._memos: list[dict[Hashable, Any]] = [{}]
        self._global_memo: dict[Hashable, Any] = {}
        self._symbols: dict[Atom, Value] = {}
        self._vectors: set[Atom] = set()  # The symbols that differ from lane to lane.
        self._lanes: dict[Atom, int] = {}
        self._lane_symbols: dict[int, Dim] = {1: 0}
        pointers = [ir.PointerType(_type(dtype, 1)) for dtype in ("int64", "uint8", "int32")]
        self._params = [
            *(ir.Var("memory", t) for t in pointers),
            *(ir.Var("task", "int64") for _ in "be"),
        ]
        self._slots = self._declare(self._params[0], "int64").var
        self.begin, self.end = (self.symbol(Value(self, v, "int64", 1)) for v in self._params[3:])
        self.status = Cell(self.constant(0, "int32"))

    def finish(self) -> Any:
        """Return the PrimFunc."""
        for _ in self.when(self.status.get()):
            self._declare(self._params[2], "int32").store(0, 1)
        self.emit(tirx.Return(_int(0, "int32")))
        body = tirx.SeqStmt([*self._prologue, *self._statements[0]])
        return tirx.PrimFunc(self._params, body, ret_type=_type("int32", 1))

    # Values.

    def emit(self, statement: Any) -> None:
        self._statements[-1].append(statement)

    def bind(self, expr: Any, dtype: str, lanes: int) -> Value:
        """Evaluate `expr` here, once.

        The value goes through a local, which LLVM turns back into a register. A `Bind` would run
        TVM's arithmetic analyzer, which is slow and fails on vectors of bools.
        """
        if dtype == "bool":  # TVM stores a bool as a bit, but loads it as a byte.
            byte = self.bind(tirx.Cast(_type("uint8", lanes), expr), "uint8", lanes)
            zero = self.constant(0, "uint8").spread(lanes)
            return Value(self, tirx.NE(byte.expr, zero.expr), dtype, lanes)
        var = self.allocate(_type(dtype, lanes), 1)
        self.emit(tirx.BufferStore(var, expr, _ORIGIN))
        return Value(self, tirx.BufferLoad(var, _ORIGIN), dtype, lanes)

    def constant(self, number: float, dtype: str) -> Value:
        if dtype.startswith("float"):
            return Value(self, tirx.FloatImm(dtype, float(number)), dtype, 1)
        if number >= 2**63:
            return self.constant(number - 2**64, "int64").reinterpret(dtype)
        return Value(self, _int(int(number), dtype), dtype, 1)

    def as_value(self, operand: Operand, dtype: str) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand, dtype)

    def unify(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        values = [operand for operand in operands if isinstance(operand, Value)]
        lanes = max(lanes, *(value.lanes for value in values))
        return [self.as_value(operand, values[0].dtype).spread(lanes) for operand in operands]

    def intrinsic(
        self, name: str, *operands: Operand, result: tuple[str, int] | None = None
    ) -> Value:
        values = self.unify(*operands)
        dtype, lanes = result or (values[0].dtype, values[0].lanes)
        return self.call(name, values, dtype, lanes)

    def call(self, name: str, operands: Sequence[Value], dtype: str, lanes: int) -> Value:
        """Call an LLVM intrinsic on its operands as they are."""
        args = [_intrinsic_id(name), *(value.expr for value in operands)]
        call = ir.Call("tirx.call_llvm_pure_intrin", args, ret_ty=_type(dtype, lanes))
        return self.bind(call, dtype, lanes)

    def call_llvm(
        self, definition: str, name: str, operands: Sequence[Value], dtype: str, lanes: int
    ) -> Value:
        """Call a function that is written in LLVM's own IR."""
        nothing = tirx.Evaluate(_int(0))
        imports = tirx.AttrStmt(0, "pragma_import_llvm", ir.StringImm(definition), nothing)
        self.once(definition, lambda: self._prologue.append(imports))
        call = tirx.call_pure_extern(_type(dtype, lanes), name, *(value.expr for value in operands))
        return self.bind(call, dtype, lanes)

    def libm(self, name: str, *operands: Value) -> Value:
        """Call a function of the C maths library on each lane."""
        values = self.unify(*operands)
        dtype, lanes = values[0].dtype, values[0].lanes
        name += "f" * (dtype == "float32")
        calls = [
            tirx.call_pure_extern(dtype, name, *(value.pick([lane]).expr for value in values))
            for lane in range(lanes)
        ]
        return self.shuffle([self.bind(call, dtype, 1) for call in calls], range(lanes))

    def shuffle(self, parts: Sequence[Value], lanes: Iterable[int]) -> Value:
        """Return these lanes of the parts laid end to end."""
        order = list(lanes)
        if len(parts) == 1 and order == list(range(parts[0].lanes)):
            return parts[0]
        expr = tirx.Shuffle([part.expr for part in parts], [_int(lane) for lane in order])
        return self.bind(expr, parts[0].dtype, len(order))

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, or what it gave for `key` earlier in this or an enclosing block."""
        for memo in self._memos:
            if key in memo:
                return memo[key]  # type: ignore[no-any-return]
        self._memos[-1][key] = result = compute()
        return result

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which emits nothing into the current block, or its first result."""
        if key not in self._global_memo:
            self._global_memo[key] = compute()
        return self._global_memo[key]  # type: ignore[no-any-return]

    # Indices.

    def symbol(self, value: Value, low: int = 0, high: int = 2**62) -> Sym:
        """Let an integer take part in index arithmetic."""
        symbol = dims.symbol("i", low, min(high, self._largest_index))
        (atom,) = dims.symbols(symbol)
        self._symbols[atom] = value.cast(self.index_type)
        self._vectors.update([atom] * (value.lanes > 1))
        return symbol

    def lane(self, lanes: int) -> Dim:
        """Return the index that is 0, 1, ..., lanes - 1 across a vector."""
        if lanes not in self._lane_symbols:
            ramp = Value(
                self,
                tirx.Ramp(self.integer(0).expr, self.integer(1).expr, lanes),
                self.index_type,
                lanes,
            )
            self._lane_symbols[lanes] = self.symbol(ramp, 0, lanes - 1)
            self._lanes |= dict.fromkeys(dims.symbols(self._lane_symbols[lanes]), lanes)
        return self._lane_symbols[lanes]

    def integer(self, dim: Dim) -> Value:
        """Compute an index."""
        if isinstance(dim, Sym):
            return self.bind(*self._sum(dim.terms))
        return self.constant(dim, self.index_type)

    def _sum(self, terms: Terms) -> tuple[Any, str, int]:
        """Return a polynomial's expression, type and lanes."""
        # Outer symbols are older. Summing them first lets LLVM hoist their part out of a loop.
        order = sorted(terms, key=lambda monomial: (not monomial, monomial[-1:]))
        products = [
            [
                *map(self._atom, m),
                *[self.constant(terms[m], self.index_type)] * (terms[m] != 1 or not m),
            ]
            for m in order
        ] or [[self.constant(0, self.index_type)]]
        lanes = max(factor.lanes for factors in products for factor in factors)
        parts = (functools.reduce(tirx.Mul, (f.spread(lanes).expr for f in fs)) for fs in products)
        return functools.reduce(tirx.Add, parts), self.index_type, lanes

    def _atom(self, atom: Atom) -> Value:
        if atom in self._symbols:
            return self._symbols[atom]
        if self._symbols.keys().isdisjoint(atom.symbols):  # A dimension: the caller computes it.
            return self.once(atom, lambda: self._argument(Sym({(atom,): 1}), self.index_type))
        return self.memo(atom, lambda: self._operation(atom))

    def _operation(self, atom: Atom) -> Value:
        a, b, *rest = map(self.integer, atom.args)
        match atom.op:
            case "floordiv" if dims.bounds(atom.args[0])[0] >= 0:
                return (a.cast("u" + a.dtype) / b.cast("u" + b.dtype)).cast(self.index_type)
            case "floordiv" | "mod":
                quotient = a / b - (a % b < 0).cast(self.index_type)
                return quotient if atom.op == "floordiv" else a - quotient * b
            case "min":
                return (a < b).select(a, b)
            case "max":
                return (a > b).select(a, b)
            case "less":
                return (a < b).cast(self.index_type)
            case "equal":
                return a.equals(b).cast(self.index_type)
        return a.equals(0).select(rest[0], b)

    def address(self, dim: Dim) -> tuple[Any, int]:
        """Return an index expression and its lanes, as a ramp if it is linear in the lane."""
        terms = dims.terms_of(dim)
        varying = [m for m in terms if any(not a.symbols.isdisjoint(self._vectors) for a in m)]
        if not varying:
            return self._sum(terms)[0], 1
        strides = {tuple(a for a in m if a not in self._lanes): terms[m] for m in varying}
        if any(not a.symbols.isdisjoint(self._vectors) for m in strides for a in m):
            self.gathers += 1
            expr, _, lanes = self._sum(terms)
            return expr, lanes
        lanes = next(self._lanes[a] for a in varying[0] if a in self._lanes)
        self.strided += strides != {(): 1}
        start = self._sum({m: factor for m, factor in terms.items() if m not in varying})
        return tirx.Ramp(start[0], self._sum(strides)[0], lanes), lanes

    # Memory.

    def _argument(self, what: object, dtype: str = "int64") -> Value:
        var = ir.Var("argument", dtype)
        slot = tirx.BufferLoad(self._slots, [_int(len(self.arguments))])
        self._prologue.append(tirx.Bind(var, tirx.Cast(_type(dtype, 1), slot)))
        self.arguments.append(what)
        return Value(self, var, dtype, 1)

    def _declare(self, pointer: Any, dtype: str) -> Buffer:
        var = tirx.decl_buffer(
            [self.integer(self._largest_index).expr], dtype, data_alignment=1, layout=None
        )
        self._prologue.append(tirx.DeclBuffer(var, data=pointer))
        return Buffer(self, var, dtype)

    def _at_address(self, address: Any, dtype: str) -> Buffer:
        pointer = ir.Var("pointer", ir.PointerType(_type(dtype, 1)))
        self._prologue.append(
            tirx.Bind(pointer, ir.Call("tirx.reinterpret", [address], ret_ty=pointer.ty))
        )
        return self._declare(pointer, dtype)

    def argument_buffer(self, what: object, dtype: str) -> Buffer:
        """Return memory whose address the caller passes. It overlaps nothing that is written."""
        return self._at_address(self._argument(what).expr, dtype)

    def scratch_buffer(self, offset: Dim, dtype: str) -> Buffer:
        """Return the thread's own memory, from a byte offset."""
        start = ir.Call("tirx.reinterpret", [self._params[1]], ret_ty=_type("int64", 1))
        distance = (
            self._argument(offset) if isinstance(offset, Sym) else self.constant(offset, "int64")
        )
        return self._at_address(tirx.Add(start, distance.expr), dtype)

    def allocate(self, element: Any, count: int) -> Any:
        var = ir.Var("local", _local_type(element, count))
        self._prologue.append(tirx.AllocBuffer(var))
        return var

    def stack_buffer(self, count: int, dtype: str) -> Buffer:
        return Buffer(self, self.allocate(_type(dtype, 1), count), dtype)

    # Control flow.

    @contextmanager
    def block(self, wrap: Callable[[Any], Any] | None) -> Iterator[None]:
        """Emit `wrap` of the statements made inside. With None, discard them."""
        self._statements.append([])
        self._memos.append({})
        yield
        self._memos.pop()
        statements = self._statements.pop()
        if wrap and statements:
            self.emit(wrap(tirx.SeqStmt(statements) if len(statements) > 1 else statements[0]))

    def loop(self, stop: Dim, start: Dim = 0) -> Iterator[Dim]:
        count = stop - start
        if count == 1:
            yield start
        elif dims.bounds(count)[1] > 0:
            var, first, extent = (
                ir.Var("i", self.index_type),
                self.integer(start),
                self.integer(count),
            )
            high = dims.bounds(stop)[1] - 1
            with self.block(
                lambda body: tirx.For(var, first.expr, extent.expr, tirx.ForKind.SERIAL, body)
            ):
                yield self.symbol(
                    Value(self, var, self.index_type, 1), max(dims.bounds(start)[0], 0), high
                )

    def grid(self, extents: Iterable[Dim]) -> Iterator[tuple[Dim, ...]]:
        """Nest one loop for each extent."""
        match list(extents):
            case []:
                yield ()
            case [first, *rest]:
                for index in self.loop(first):
                    for others in self.grid(rest):
                        yield index, *others

    def when(self, condition: Value | Dim) -> Iterator[None]:
        """Run the body if `condition` holds. Like a loop, it is a generator."""
        if isinstance(condition, int):
            yield from [None] * condition
            return
        test = (condition if isinstance(condition, Value) else self.integer(condition)).cast("bool")
        with self.block(lambda body: tirx.IfThenElse(test.expr, body, None)):
            yield

    def repeat_while(self, going: Cell) -> Iterator[None]:
        """Repeat the body as long as the integer in `going` is not zero."""
        test = tirx.NE(tirx.BufferLoad(going.var, _ORIGIN), _int(0, going.dtype))
        with self.block(lambda body: tirx.While(test, body)):
            yield

    def vector_loop(self, count: Dim, *widths: int) -> Iterator[tuple[Dim, int]]:
        """Cover range(count) with vectors, the widest first. Yields each index and its lanes.

        The body is generated once for each width. A fixed count ends with one short vector.
        """
        done: Dim = 0
        for width in (widths[0], count % widths[0]) if isinstance(count, int) else (*widths, 1):
            if width:
                for step in self.loop((count - done) // width):
                    yield done + step * width + self.lane(width), width
                done = (
                    count // width * width if isinstance(count, Sym) else count - count % widths[0]
                )
