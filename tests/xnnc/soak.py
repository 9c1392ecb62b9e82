"""Prints what a process holds before and after many runs, and many loads: soak.py LIBRARY."""

import json
import re
import sys
from pathlib import Path

import numpy as np

import xnnc


def holdings():
    status = Path("/proc/self/status").read_text()
    return {
        "kilobytes": sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))),
        "descriptors": len(list(Path("/proc/self/fd").iterdir())),
        "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
        "threads": int(re.search(r"Threads:\s*(\d+)", status)[1]),
    }


def before_and_after(action, count):
    for index in range(count // 10):
        action(index)
    holdings()
    before = holdings()
    for index in range(count):
        action(index)
    return before, holdings()


def main(library):
    feeds = [{"x": np.ones((rows, 4), np.float32)} for rows in (1, 40, 3)]

    def cycle(index):
        with xnnc.load(library, threads=2) as model:
            model.run(feeds[1])

    with xnnc.load(library, threads=2) as model:
        runs = before_and_after(lambda index: model.run(feeds[index // 7 % 3]), 100_000)
    print(json.dumps({"runs": runs, "loads": before_and_after(cycle, 1_000)}))


if __name__ == "__main__":
    main(sys.argv[1])
