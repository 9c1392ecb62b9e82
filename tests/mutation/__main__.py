"""Compile and run damaged models. Exits 1 on a crash, a traceback, a hang or a poor refusal."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from tests.mutation.judge import PASSES, judge
from tests.mutation.mutants import mutant

_BATCH = 25


def main():
    parser = argparse.ArgumentParser("python -m tests.mutation", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000, help="how many seeds")
    parser.add_argument("--seed", type=int, nargs="+", help="only these seeds")
    parser.add_argument("--verbose", action="store_true", help="print every verdict")
    parser.add_argument("--save", type=Path, help="keep each file that fails in this folder")
    arguments = parser.parse_args()
    seeds = arguments.seed or range(arguments.start, arguments.start + arguments.count)
    counts = Counter()
    for start in range(0, len(seeds), _BATCH):
        mutants = list(map(mutant, seeds[start : start + _BATCH]))
        for item, (verdict, detail) in zip(mutants, judge(mutants), strict=True):
            counts[verdict] += 1
            if arguments.verbose or verdict not in PASSES:
                print(f"{item.name} ({item.backend}) {verdict}: {detail}", flush=True)
            if arguments.save and verdict not in PASSES:
                arguments.save.mkdir(parents=True, exist_ok=True)
                (arguments.save / item.name).write_bytes(item.data)
        if counts.total() % 500 == 0 or counts.total() == len(seeds):
            tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
            print(f"{counts.total()} of {len(seeds)}: {tally}", flush=True)
    return any(verdict not in PASSES for verdict in counts)


if __name__ == "__main__":
    sys.exit(main())
