"""Turns fused groups into functions, and those into object files."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import tvm
import tvm_ffi

from xnnc.core.machine import Machine
from xnnc.ir.dims import Dim
from xnnc.ir.graph import Node, Tensor
from xnnc.ir.weights import Weights
from xnnc.passes.loops.kernel import Kernel, Work

_KERNELS_PER_OBJECT = 8  # Objects are compiled side by side.


# Writes the code of a group, and returns a word for its kind and how to launch it.
Generator: TypeAlias = Callable[[Kernel], tuple[str, Work]]


@dataclass(frozen=True)
class Launch:
    """How to call the kernel for one fused group."""

    function: str
    arguments: list[Tensor | Dim | str]  # The node's tensors, dimensions, and weights' addresses.
    work: Work
    scratch_bytes: Dim


class Kernels:
    """The generated functions of a library. Groups that differ only in weights share one."""

    def __init__(self, machine: Machine, weights: Weights, generate: Generator) -> None:
        self._machine, self._weights, self._generate = machine, weights, generate
        self._functions: dict[str, Any] = {}
        self._names_by_hash: dict[int, list[str]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._functions)

    def add(self, group: Node) -> Launch:
        body = group.attrs["body"]
        kernel = Kernel(body, self._machine, self._weights)
        kind, work = self._generate(kernel)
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
                "mtriple": machine.triple,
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
