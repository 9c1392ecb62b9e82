"""Run random graphs through xnnc. Exits 1 if any is wrong, crashes or hangs."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.differential.case import Case
from tests.differential.generate import generate
from tests.differential.isolation import Died, isolated
from tests.differential.judge import Verdict, judge
from tests.differential.shrink import shrink
from xnnc.core.options import BACKENDS


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.differential", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000, help="how many seeds")
    parser.add_argument("--seed", type=int, nargs="+", help="only these seeds")
    parser.add_argument("--load", type=Path, nargs="+", help="only these saved cases")
    parser.add_argument("--backend", choices=BACKENDS, help="in place of each case's own")
    parser.add_argument("--jobs", type=int, default=1, help="cases to run at once")
    parser.add_argument("--shrink", action="store_true", help="cut down and print each failure")
    parser.add_argument("--save", type=Path, help="keep each failure in a folder under this one")
    return parser.parse_args()


def run(arguments, source):
    """Return the verdict on a seed or a saved case."""
    saved = isinstance(source, Path)
    try:
        case = Case.load(source) if saved else isolated(generate, source)
    except Died as error:  # A reference crashed, before xnnc was involved.
        return Verdict("not generated", str(error))
    case = replace(case, backend=arguments.backend or case.backend)
    verdict = judge(case)
    if verdict.kind != "right":
        if arguments.shrink:
            case = shrink(case, lambda smaller: judge(smaller).kind == verdict.kind)
            verdict = replace(verdict, detail=f"{judge(case).detail}\n{case}\n")
        if arguments.save:
            case.save(arguments.save / (source.name if saved else str(source)))
    return verdict


def main():
    arguments = parse_arguments()
    seeds = range(arguments.start, arguments.start + arguments.count)
    sources = arguments.load or arguments.seed or seeds
    verdicts = []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for source, verdict in zip(
            sources, pool.map(partial(run, arguments), sources), strict=True
        ):
            verdicts.append(verdict)
            if verdict.kind != "right":
                print(f"{source} {verdict.kind}: {verdict.detail}", flush=True)
            if len(verdicts) % 100 == 0 or len(verdicts) == len(sources):
                counts = Counter(verdict.kind for verdict in verdicts)
                tally = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
                print(f"{len(verdicts)} of {len(sources)}: {tally}", flush=True)
    return any(verdict.is_fault for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
