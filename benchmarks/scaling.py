"""Compile chains of 2,000 and 20,000 nodes, and print how CPU time and peak memory grow.

Time includes the C compiler and the linker. Memory is what the compile adds to its own process.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import xnnc
from benchmarks.markdown import print_header, print_row


class Chain:
    """A model under construction. An operand is a value's name, or an array that is a weight."""

    def __init__(self, length: int) -> None:
        self.length = length  # The top-level nodes that it is to have.
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def random(self, *shape: int) -> np.ndarray:
        return np.asarray(self._random.standard_normal(shape, np.float32) / 4)

    def _name(self, operand: str | np.ndarray) -> str:
        if isinstance(operand, str):
            return operand
        self.weights.append(numpy_helper.from_array(operand, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, op: str, *operands: str | np.ndarray, **attributes: object) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, map(self._name, operands), [name], **attributes))
        return name


def elementwise(c: Chain, x: str) -> str:
    return c.op("Tanh", c.op("Add", c.op("Abs", c.op("Mul", x, c.random(8))), x))


def scalars(c: Chain, x: str) -> str:
    """Long runs of what the rewrites look through or merge."""
    is_early = len(c.nodes) < c.length // 2
    return c.op("Mul", x, c.random()) if is_early else c.op("Relu", x)


def branches(c: Chain, x: str) -> str:
    def branch(op: str) -> onnx.GraphProto:
        result = helper.make_empty_tensor_value_info(op)
        return helper.make_graph([helper.make_node(op, [x], [op])], op, [], [result])

    c.length -= 2  # The branches have a node each.
    condition = c.op("Less", c.op("ReduceMax", x), c.random())
    return c.op("If", condition, then_branch=branch("Neg"), else_branch=branch("Abs"))


def products(c: Chain, x: str) -> str:
    image = c.op("Relu", c.op("Conv", x, c.random(8, 8, 1, 1)))
    return c.op("Add", c.op("MatMul", image, c.random(8, 8)), x)


def views(c: Chain, x: str) -> str:
    flat = c.op("Reshape", c.op("Transpose", x, perm=[0, 2, 1, 3]), np.array([0, -1, 8]))
    return c.op("Neg", c.op("Reshape", flat, np.array([0, 8, -1, 8])))


def fan_out(c: Chain, x: str) -> str:
    """Every branch reads the input, and they are joined at the end."""
    return c.op("Softmax", c.op("Mul", "x", c.random(8)))


def dynamic(c: Chain, x: str) -> str:
    scores = c.op("Softmax", c.op("MatMul", x, c.random(8, 8)))
    return c.op("Reshape", scores, c.op("Shape", x))


CHAINS: dict[str, Callable[[Chain, str], str]] = {
    link.__name__: link
    for link in (elementwise, scalars, products, views, fan_out, dynamic, branches)
}


def make_chain(kind: str, length: int) -> onnx.ModelProto:
    chain, ends = Chain(length), ["x"]
    while len(chain.nodes) < chain.length:
        ends.append(CHAINS[kind](chain, ends[-1]))
    last = chain.op("Concat", *ends[1:], axis=0) if kind == "fan_out" else ends[-1]
    shape = ["n", 8, "rows", 8] if kind == "dynamic" else [1, 8, 4, 8]
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)]
    outputs = [helper.make_empty_tensor_value_info(last)]
    graph = helper.make_graph(chain.nodes, kind, inputs, outputs, chain.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def _used() -> np.ndarray:
    return np.array([sum(os.times()[:4]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3])


def _measure(kind: str, length: int, backend: str) -> np.ndarray:
    """Return CPU seconds and megabytes, having checked that the library runs."""
    with tempfile.TemporaryDirectory() as folder:
        library, model = Path(folder, "chain.so"), make_chain(kind, length)
        xnnc.compile(make_chain(kind, 4), library, backend=backend)
        before = _used()
        xnnc.compile(model, library, backend=backend)
        used = _used() - before
        with xnnc.load(library, threads=1) as loaded:
            loaded.run({"x": np.ones((1, 8, 4, 8), np.float32)})
    return used


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--chains", nargs="+", choices=CHAINS, default=list(CHAINS))
    parser.add_argument("--backends", nargs="+", default=["auto", "xnnpack"])
    parser.add_argument("--lengths", nargs=2, type=int, default=[2_000, 20_000])
    arguments = parser.parse_args()
    sizes = [f"{length:,} nodes" for length in arguments.lengths]
    print_header(["Chain", "Backend", *sizes, "Growth in time", "In memory"])
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for kind, backend in itertools.product(arguments.chains, arguments.backends):
            short, long = (
                pool.submit(_measure, kind, length, backend).result()
                for length in arguments.lengths
            )
            cells = [f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in (short, long)]
            print_row([kind, backend, *cells, *(f"{ratio:.1f}" for ratio in long / short)])


if __name__ == "__main__":
    main()
