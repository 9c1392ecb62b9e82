"""Runs ONNX's backend tests, and exits 1 if any is wrong or crashes."""

import argparse
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

from tests.conformance.cases import SUITES, VERDICTS, judge, load
from xnnc.core.options import BACKENDS

BATCH = 20  # Starting a process costs about as much as a case.


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases whose names match")
    parser.add_argument("--suite", choices=SUITES, default="node")
    parser.add_argument("--backend", choices=BACKENDS, default="auto")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run at once")
    parser.add_argument("--refusals", action="store_true", help="also say why each is refused")
    arguments = parser.parse_args()

    cases = [case for case in load(arguments.suite) if re.search(arguments.pattern, case.name)]
    if not cases:
        parser.error(f"no case matches {arguments.pattern!r}")
    counts = Counter()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        batches = [cases[start : start + BATCH] for start in range(0, len(cases), BATCH)]
        results = chain.from_iterable(pool.map(partial(judge, backend=arguments.backend), batches))
        for case, (verdict, details) in zip(cases, results, strict=True):
            counts[verdict] += 1
            if verdict != "passed" and (verdict != "refused" or arguments.refusals):
                print(f"{verdict} {case.name}: {' '.join(details.split())[:600]}", flush=True)
    print(f"{len(cases)} cases:", ", ".join(f"{counts[v]} {v}" for v in VERDICTS))
    return 1 if counts["wrong"] or counts["crashed"] else 0


if __name__ == "__main__":
    sys.exit(main())
