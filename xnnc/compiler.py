"""The driver: from a model file to a library."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from onnx import ModelProto

from xnnc import cpu_target, passes
from xnnc.core.errors import Error
from xnnc.core.machine import Machine, find_machine
from xnnc.core.options import Options
from xnnc.core.report import Report, TensorInfo
from xnnc.emit.program import DATA_ASSEMBLY, REPORT_FILE, WEIGHTS_FILE, emit_program
from xnnc.ir.graph import Model, Tensor
from xnnc.ir.relax import from_relax, to_relax
from xnnc.ir.weights import Weights
from xnnc.library_file import FORMAT_VERSION
from xnnc.passes.loops.codegen import Kernels
from xnnc.passes.memory import plan_memory
from xnnc.placement import choose_targets, count_source_macs, report_nodes
from xnnc.relay_frontend import import_onnx
from xnnc.toolchain import link_library
from xnnc.toolchain.link import RUNTIME_FOLDER

_PROGRAM_FILE, _DATA_FILE = "program.c", "data.S"


def compile(
    model: str | os.PathLike[str] | ModelProto,
    output: str | os.PathLike[str],
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    target: str = "host",
    backend: str = "auto",
    offload: str | None = None,
    emit_c: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Compile an ONNX model into the shared library `output`, and say what went where.

    If anything fails, `xnnc.Error` is raised and an existing `output` is left as it was.
    """
    machine = find_machine(target)
    options = Options(dict(input_shapes or {}), machine.name, backend, offload)
    say = progress or (lambda _: None)
    output = Path(output)
    try:
        if not isinstance(model, ModelProto) and output.exists() and output.samefile(model):
            raise Error(f"the output {output} is the model itself")
        # The library is linked beside its destination, so that moving it there is atomic.
        with (
            tempfile.TemporaryDirectory(prefix="xnnc-") as scratch,
            tempfile.TemporaryDirectory(prefix=".xnnc-", dir=output.parent) as staging,
        ):
            folder, draft = Path(scratch), Path(staging, "model.so")
            say("importing the model")
            report, objects = _generate(import_onnx(model, options), options, machine, folder, say)
            link_library(
                [folder / _PROGRAM_FILE, folder / _DATA_FILE], objects, draft, machine, say
            )
            if emit_c is not None:
                Path(emit_c).mkdir(parents=True, exist_ok=True)
                for source in (folder / _PROGRAM_FILE, *RUNTIME_FOLDER.glob("*.[ch]")):
                    shutil.copy(source, emit_c)
            draft.replace(output)
    except OSError as error:
        raise Error(f"cannot compile to {output}: {error}") from error
    return report


def _generate(
    model: Model, options: Options, machine: Machine, folder: Path, say: Callable[[str], None]
) -> tuple[Report, list[Path]]:
    """Write the library's sources and objects into `folder`."""
    say("optimising the graph")
    macs, targets = count_source_macs(model.graph), choose_targets(options, machine)
    model = from_relax(passes.optimize(to_relax(model), targets, cpu_target.takes_composite))
    nodes = report_nodes(model, macs, targets)
    model = replace(model, graph=cpu_target.lower(model.graph))
    plan = plan_memory(model.graph)

    say("generating kernels")
    with closing(Weights(folder / WEIGHTS_FILE)) as weights:
        kernels = Kernels(machine, weights, cpu_target.generate)
        program = emit_program(model, plan, machine, kernels, weights)
    report = Report(
        FORMAT_VERSION,
        asdict(options)
        | {"input_shapes": {k: list(map(int, v)) for k, v in options.input_shapes.items()}},
        tuple(map(_describe, model.input_names, model.graph.inputs)),
        tuple(map(_describe, model.output_names, model.graph.outputs)),
        nodes,
        program.steps,
        weights.size,
        plan.arena_bytes,
    )
    (folder / _PROGRAM_FILE).write_text(program.text)
    (folder / _DATA_FILE).write_text(DATA_ASSEMBLY)
    (folder / REPORT_FILE).write_text(report.to_json())
    return report, kernels.compile(folder)


def _describe(name: str, tensor: Tensor) -> TensorInfo:
    shape = tuple(dim if isinstance(dim, int) else str(dim) for dim in tensor.shape)
    return TensorInfo(name, tensor.dtype.name, shape)
