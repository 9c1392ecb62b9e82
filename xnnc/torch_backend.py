"""The backend of `torch.compile(model, backend="xnnc")`, for inference.

Dynamo passes weights as inputs, and shares one graph between modules of the same structure. A
library holds its weights, so one is compiled for each set of them, on the first call that has it.
"""

import tempfile
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.weak import WeakIdRef

import xnnc
from xnnc.relay_frontend.pytorch.quiet import quietly


def backend(
    graph: torch.fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> "CompiledGraph":
    """`options` holds keywords of `xnnc.compile`, and perhaps `threads`."""
    return CompiledGraph(graph, examples, options or {})


def _is_weight(value: Any) -> bool:
    is_buffer = getattr(value, "_dynamo_static_input_type", None) is not None
    return isinstance(value, torch.nn.Parameter) or is_buffer


class CompiledGraph:
    """Stands in for one of Dynamo's graphs."""

    def __init__(
        self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        self._graph, self._options = graph, dict(options)
        self._threads = self._options.pop("threads", None)
        traced = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
        tensors = [at for at, value in enumerate(examples) if isinstance(value, torch.Tensor)]
        self._weights = [at for at in tensors if _is_weight(examples[at])]
        self._inputs = [at for at in tensors if at not in self._weights]
        self._dynamic_axes = {
            (at, axis): size.node.expr
            for at in self._inputs
            for axis, size in enumerate(traced[at].shape)
            if isinstance(size, torch.SymInt)
        }
        # Dynamo also passes each dynamic dimension as a number. The library reads it from a shape.
        places = {symbol: place for place, symbol in self._dynamic_axes.items()}
        self._sizes = {
            at: places[value.node.expr]
            for at, value in enumerate(traced)
            if isinstance(value, torch.SymInt) and value.node.expr in places
        }
        self._numbers = [at for at in range(len(examples)) if at not in (*tensors, *self._sizes)]
        (output,) = graph.graph.find_nodes(op="output")
        self._gives_tensor = [
            isinstance(node.meta["example_value"], torch.Tensor) for node in output.args[0]
        ]
        self._libraries: dict[Hashable, tuple[Hashable, xnnc.Model]] = {}

    def __call__(self, *arguments: Any) -> list[Any]:
        library = self._library_for(arguments)
        arrays = (arguments[at].numpy(force=True) for at in self._inputs)
        feeds = {info.name: array for info, array in zip(library.inputs, arrays, strict=True)}
        results = zip(library.run(feeds).values(), self._gives_tensor, strict=True)
        return [torch.from_numpy(array) if tensor else array.item() for array, tensor in results]

    def _library_for(self, arguments: Sequence[Any]) -> xnnc.Model:
        weights = [arguments[at] for at in self._weights]
        key = (*map(id, weights), *(arguments[at] for at in self._numbers))
        # The references tell a tensor from a dead one that had its id.
        state = tuple(
            (WeakIdRef(w), w.data_ptr(), None if w.is_inference() else w._version) for w in weights
        )
        if key not in self._libraries or self._libraries[key][0] != state:
            self._libraries[key] = state, self._compile(arguments)
        return self._libraries[key][1]

    def _compile(self, arguments: Sequence[Any]) -> xnnc.Model:
        module = _Bound(self._graph, arguments, self._weights, self._inputs, self._sizes)
        inputs = tuple(arguments[at].detach().clone() for at in self._inputs)
        shapes = tuple(
            {axis: torch.export.Dim.AUTO for owner, axis in self._dynamic_axes if owner == at}
            for at in self._inputs
        )
        with quietly("PyTorch cannot export the graph"), torch.no_grad():
            dynamic = {"inputs": shapes} if self._dynamic_axes else None
            program = torch.export.export(module, inputs, dynamic_shapes=dynamic)
        with tempfile.TemporaryDirectory(prefix="xnnc-") as folder:
            xnnc.compile(program, Path(folder, "model.so"), **self._options)
            return xnnc.load(Path(folder, "model.so"), self._threads or torch.get_num_threads())


class _Bound(torch.nn.Module):  # type: ignore[misc]
    """A graph as a function of its input tensors alone, with the other arguments fixed."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        arguments: Sequence[Any],
        weights: Sequence[int],
        inputs: Sequence[int],
        sizes: Mapping[int, tuple[int, int]],
    ) -> None:
        super().__init__()
        self.graph, self._inputs, self._sizes = graph, inputs, sizes
        self._numbers = {at: x for at, x in enumerate(arguments) if not torch.is_tensor(x)}
        self._weights = {at: f"weight_{at}" for at in weights}
        for at, name in self._weights.items():
            self.register_buffer(name, arguments[at].detach())

    def forward(self, *inputs: torch.Tensor) -> Any:
        arguments = self._numbers | dict(zip(self._inputs, inputs, strict=True))
        arguments |= {at: getattr(self, name) for at, name in self._weights.items()}
        arguments |= {at: arguments[x].shape[axis] for at, (x, axis) in self._sizes.items()}
        return self.graph(*(arguments[at] for at in range(len(arguments))))
