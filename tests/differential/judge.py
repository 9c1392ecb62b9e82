"""Compiles and runs a case, and says how it went."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import xnnc
from tests.differential.isolation import Died, isolated
from tests.differential.references import evaluations, mismatch
from tests.support.guarded import GuardedModel
from xnnc.core.errors import Unsupported


@dataclass(frozen=True)
class Verdict:
    kind: str  # "right", "refused", "wrong" or "crashed"
    detail: str = ""

    @property
    def is_fault(self):
        return self.kind in ("wrong", "crashed")


def judge(case):
    try:
        return isolated(_compile_and_compare, case)
    except Died as error:
        return Verdict("crashed", str(error))


def _compile_and_compare(case):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "model.so")
        try:
            xnnc.compile(case.model, library, backend=case.backend)
        except Unsupported as error:
            return Verdict("refused", str(error))
        with GuardedModel(library, threads=case.threads) as model:
            # The first comes round again, to meet whatever the other runs left behind.
            runs = [(feed, model.run(feed)) for feed in (*case.feeds, case.feeds[0])]
    for run, (feed, outputs) in enumerate(runs):
        if difference := disagreement(case.model, feed, outputs):
            return Verdict("wrong", f"run {run}: {difference}")
    return Verdict("right")


def disagreement(model, feed, outputs):
    """Return None if some reading of the model gives `outputs`; else how the first one differs."""
    names = [output.name for output in model.graph.output]
    if list(outputs) != names:
        return f"the outputs are {list(outputs)}, not {names}"
    reports = []
    for values in evaluations(model, feed):
        differences = {name: mismatch(outputs[name], values[name]) for name in names}
        if not any(differences.values()):
            return None
        reports.append("; ".join(f"{name}: {how}" for name, how in differences.items() if how))
    return reports[0]
