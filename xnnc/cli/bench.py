"""Time a library."""

import argparse
import os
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

_Profile = list[tuple[StepReport, float]]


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
        feeds = feeds_to_time(arguments, model)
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
        if is_emulated(model.report):
            print("That is the Hexagon emulator's time on this CPU. It says nothing of a device.")
        if arguments.profile:
            with model.profile() as counts:
                for _ in times:
                    model.run(feeds)
            steps = list(zip(model.report.steps, counts / len(times), strict=True))
            _print_times(
                model.report, [s for s in steps if s[0].backend != "hexagon"], arguments.threads
            )
            _print_packets(model.report, [s for s in steps if s[0].backend == "hexagon"])
    return 0


def feeds_to_time(arguments: argparse.Namespace, model: xnnc.Model) -> dict[str, Array]:
    if arguments.inputs:
        return read_feeds(arguments.inputs, model.inputs)
    return make_feeds(model.inputs, dict(arguments.input_shapes), batch=1)


def is_emulated(report: Report) -> bool:
    has_dsp = any(step.backend == "hexagon" for step in report.steps)
    return has_dsp and os.environ.get("XNNC_HEXAGON") == "emulator"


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


def _print_times(report: Report, profile: _Profile, threads: int | None) -> None:
    from xnnc.limits import measure_limits  # It compiles, which the other commands need not.

    if is_emulated(report):
        profile = [(step, taken) for step, taken in profile if step.backend != "fastrpc"]
    # The report counts a dynamic dimension as 1, which would make the rates far too low.
    is_static = all(isinstance(size, int) for info in report.inputs for size in info.shape)
    on_cpu = {step: taken for step, taken in profile if step.backend != "fastrpc" and is_static}
    limits = measure_limits(threads, report.weight_bytes + report.arena_bytes) if on_cpu else None
    least = {step: limits.seconds(step.macs, step.bytes) * 1e9 for step in on_cpu if limits}
    total = max(sum(taken for _, taken in profile), 1)
    rows = [("step", "backend", "mean ms", "share", "GFLOP/s", "GB/s", "of limit", "operators")]
    for step, taken in profile:
        flops, traffic = (
            f"{amount / taken:.1f}" if is_static and amount and taken else "-"
            for amount in (2 * step.macs, step.bytes)
        )
        times = (f"{taken / 1e6:.3f}", f"{taken / total:.1%}")
        reached = f"{least[step] / taken:.0%}" if step in least and taken else "-"
        operators = _operators(report, step)
        rows.append((step.name, step.backend, *times, flops, traffic, reached, operators))
    if profile:
        print_table(rows, "<<>>>>><")
    if limits:
        print(
            f"This CPU's limits are {2 * limits.macs_per_second / 1e9:.0f} GFLOP/s and "
            f"{limits.bytes_per_second / 1e9:.0f} GB/s; its steps reach "
            f"{sum(least.values()) / max(sum(on_cpu.values()), 1):.0%} of them. Over 100% means "
            "less arithmetic than the source model counts (Winograd), or narrower (integers)."
        )
    if not is_static:
        print("GFLOP/s and GB/s need fixed shapes: compile with --input-shape.")


def _print_packets(report: Report, profile: _Profile) -> None:
    if not profile:
        return
    if not is_emulated(report):
        print("Packets of the DSP's kernels are counted only with XNNC_HEXAGON=emulator.")
        return
    total, macs = sum(packets for _, packets in profile), sum(step.macs for step, _ in profile)
    rows = [("DSP kernel", "packets", "share", "MACs/packet", "operators")]
    for step, packets in profile:
        rate = f"{step.macs / packets:.1f}" if step.macs else "-"
        counts = (f"{packets:,.0f}", f"{packets / total:.1%}", rate)
        rows.append((step.name, *counts, _operators(report, step)))
    print_table(rows, "<>>><")
    print(
        f"{total:,.0f} packets, {macs / total:.1f} MACs a packet, as the emulator counts them. "
        "Packets are not cycles: a device also waits for memory."
    )


def _operators(report: Report, step: StepReport) -> str:
    ops = list(dict.fromkeys(report.nodes[index].op for index in step.nodes))
    return ", ".join(ops[:_OPS_SHOWN]) + (", ..." if len(ops) > _OPS_SHOWN else "")
