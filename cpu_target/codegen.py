"""Turns fused groups into functions, and those into object files."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi

from xnnc.core.machine import Machine
from xnnc.cpu_target import sequential
from xnnc.cpu_target.elementwise import generate_map
from xnnc.cpu_target.kernel import Kernel, Work
from xnnc.cpu_target.lowering import has_few_channels
from xnnc.cpu_target.matmul import generate_conv, generate_matmul
from xnnc.cpu_target.reduction import generate_reduction
from xnnc.cpu_target.window import generate_window
from xnnc.ir.dims import Dim
from xnnc.ir.graph import Node, Tensor
from xnnc.ir.weights import Weights
from xnnc.passes.fusion import LAZY, Anchor, keeps_last_axis

_KERNELS_PER_OBJECT = 8  # Objects are compiled side by side.


def _is_plain_view(node: Node) -> bool:
    """Say whether reading through `node` still walks memory in order."""
    return keeps_last_axis(node) or node.op in ("slice", "broadcast")


def _matmul_absorbs(position: int, node: Node) -> bool:
    # The right operand is read once, as it is packed; the left one is read for every panel.
    return node.op in LAZY if position == 1 else _is_plain_view(node)


def _conv_absorbs(position: int, node: Node) -> bool:
    is_planar_input = node.op == "transpose" and has_few_channels(node.output)
    return is_planar_input or _matmul_absorbs(position, node)


_WINDOW = Anchor(
    epilogue=True, absorbs=lambda position, node: not position and _is_plain_view(node)
)

_OPERATORS: dict[str, tuple[Anchor, Callable[[Kernel, Node], Work]]] = {
    "matmul": (Anchor(epilogue=True, absorbs=_matmul_absorbs), generate_matmul),
    "conv": (Anchor(epilogue=True, absorbs=_conv_absorbs), generate_conv),
    "depthwise": (_WINDOW, generate_window),
    "pool": (_WINDOW, generate_window),
    "cumulate": (Anchor(), sequential.generate_cumulate),
    "scatter": (Anchor(), sequential.generate_scatter),
    "top_k": (Anchor(), sequential.generate_top_k),
    "suppress": (Anchor(), sequential.generate_suppress),
}
ANCHORS = {op: anchor for op, (anchor, _) in _OPERATORS.items()}


@dataclass(frozen=True)
class Launch:
    """How to call the kernel for one fused group."""

    function: str
    arguments: list[Tensor | Dim | str]  # The node's tensors, dimensions, and weights' addresses.
    work: Work
    scratch_bytes: Dim


class Kernels:
    """The generated functions of one library. Groups that differ only in their weights share one."""

    def __init__(self, machine: Machine, weights: Weights) -> None:
        self._machine, self._weights = machine, weights
        self._functions: dict[str, Any] = {}
        self._names_by_hash: dict[int, list[str]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._functions)

    def add(self, group: Node) -> Launch:
        body = group.attrs["body"]
        kernel = Kernel(body, self._machine, self._weights)
        if anchor := next((node for node in body.nodes if node.op in _OPERATORS), None):
            kind, work = anchor.op, _OPERATORS[anchor.op][1](kernel, anchor)
        elif any(node.op == "reduce" for node in body.nodes):
            kind, work = "reduce", generate_reduction(kernel)
        else:
            kind, work = body.nodes[-1].op, generate_map(kernel)
        outer = dict(
            zip((*body.inputs, *body.outputs), (*group.inputs, *group.outputs), strict=True)
        )
        arguments = [outer.get(argument, argument) for argument in kernel.code.arguments]
        return Launch(
            self._intern(kind, kernel.code.finish()), arguments, work, kernel.scratch_bytes
        )

    def _intern(self, kind: str, function: Any) -> str:
        similar = self._names_by_hash.setdefault(tvm_ffi.structural_hash(function), [])
        for name in similar:
            if tvm_ffi.structural_equal(self._functions[name], function):
                return name
        name = f"kernel_{len(self._functions)}_{kind}"
        similar.append(name)
        self._functions[name] = function
        return name

    def compile(self, folder: Path) -> list[Path]:
        """Write object files into `folder`."""
        machine, names = self._machine, self.names
        target = tvm.target.Target(
            {
                "kind": "llvm",
                "mtriple": f"{machine.arch}-linux-gnu",
                "mcpu": machine.llvm_cpu,
                "mattr": list(machine.llvm_features),
                "opt-level": 2,
            }
        )

        def build(start: int) -> Path:
            functions = {
                name: self._functions[name].with_attr({"global_symbol": name, "target": target})
                for name in names[start : start + _KERNELS_PER_OBJECT]
            }
            path = folder / f"kernels_{start}.o"
            tvm.get_global_func("target.build.llvm")(tvm.IRModule(functions), target).write_to_file(
                str(path)
            )
            return path

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return list(pool.map(build, range(0, len(names), _KERNELS_PER_OBJECT)))
