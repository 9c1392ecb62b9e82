"""Time a library."""

import argparse
import time

import numpy as np

import xnnc
from xnnc.cli.arguments import add_library, add_optional_inputs, add_threads, positive
from xnnc.cli.terminal import plural, print_table
from xnnc.core.report import Report, StepReport
from xnnc.feeds import make_feeds, read_feeds
from xnnc.loader import Array, format_shape

_WARM_UP_SECONDS = 0.2
_SECONDS = 2.0
_OPS_SHOWN = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library(parser)
    add_optional_inputs(parser)
    add_threads(parser)
    parser.add_argument(
        "--runs", type=positive, metavar="N", help=f"default: as many as fit in {_SECONDS:g} s"
    )
    parser.add_argument("--profile", action="store_true", help="also time each step")


def run(arguments: argparse.Namespace) -> int:
    with xnnc.load(arguments.library, arguments.threads) as model:
        if arguments.inputs:
            feeds = read_feeds(arguments.inputs, model.inputs)
        else:
            feeds = make_feeds(model.inputs, dict(arguments.input_shapes), batch=1)
        _time_for(model, feeds, _WARM_UP_SECONDS)
        if arguments.runs:
            times = [_time_once(model, feeds) for _ in range(arguments.runs)]
        else:
            times = _time_for(model, feeds, _SECONDS)

        print_table([(n, str(a.dtype), format_shape(a.shape)) for n, a in feeds.items()], "<<<")
        fastest, median, slow = np.percentile(times, [0, 50, 90]) * 1e3
        threads = plural(arguments.threads, "thread") if arguments.threads else "every CPU"
        print(
            f"median {median:.3f} ms, fastest {fastest:.3f} ms, 90th percentile {slow:.3f} ms "
            f"({plural(len(times), 'warm run')} on {threads})"
        )
        if arguments.profile:
            with model.profile() as nanoseconds:
                for _ in times:
                    model.run(feeds)
            _print_profile(model.report, nanoseconds / len(times))
    return 0


def _time_once(model: xnnc.Model, feeds: dict[str, Array]) -> float:
    start = time.perf_counter()
    model.run(feeds)
    return time.perf_counter() - start


def _time_for(model: xnnc.Model, feeds: dict[str, Array], seconds: float) -> list[float]:
    end = time.perf_counter() + seconds
    times = [_time_once(model, feeds)]
    while time.perf_counter() < end:
        times.append(_time_once(model, feeds))
    return times


def _print_profile(report: Report, nanoseconds: Array) -> None:
    # The report counts a dynamic dimension as 1, which would make the rates far too low.
    is_static = all(isinstance(size, int) for info in report.inputs for size in info.shape)
    total = max(nanoseconds.sum(), 1)
    rows = [("step", "backend", "mean ms", "share", "GFLOP/s", "GB/s", "operators")]
    for step, taken in zip(report.steps, nanoseconds, strict=True):
        flops, traffic = (
            f"{amount / taken:.1f}" if is_static and amount and taken else "-"
            for amount in (2 * step.macs, step.bytes)
        )
        times = (f"{taken / 1e6:.3f}", f"{taken / total:.1%}")
        rows.append((step.name, step.backend, *times, flops, traffic, _operators(report, step)))
    print_table(rows, "<<>>>><")
    if not is_static:
        print("GFLOP/s and GB/s need fixed shapes: compile with --input-shape.")


def _operators(report: Report, step: StepReport) -> str:
    ops = list(dict.fromkeys(report.nodes[index].op for index in step.nodes))
    return ", ".join(ops[:_OPS_SHOWN]) + (", ..." if len(ops) > _OPS_SHOWN else "")
