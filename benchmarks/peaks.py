"""Measures one core's arithmetic peaks and bandwidth, with code that owes nothing to xnnc."""

import ctypes
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.kernels import aligned_copy
from xnnc.toolchain.tools import ZIG, run_tool

_REPEATS = 15
_ROUNDS = 500_000
_BYTES_TO_COPY = 2**26  # For each timing.


def _least_seconds(run: Callable[[], object]) -> float:
    """Count CPU time, so that another process cannot lower a peak and flatter every share."""
    return min(timeit.repeat(run, timer=time.thread_time, number=1, repeat=_REPEATS))


class Peaks:
    def __init__(self, scratch: Path) -> None:
        library, source = scratch / "peaks.so", Path(__file__).with_name("peaks.c")
        command = [ZIG, "cc", "-O2", "-march=native", "-shared", source, "-o", library]
        run_tool("compile the peak loops", command, scratch)
        self._loops = ctypes.CDLL(str(library))

    def macs_per_second(self, *, integer: bool) -> float:
        loop = self._loops.multiply_integers if integer else self._loops.multiply_floats
        loop.restype = ctypes.c_int64
        run = partial(loop, ctypes.c_int64(_ROUNDS))
        return float(run() / _least_seconds(run))

    def bytes_per_second(self, size: int) -> float:
        """Return the bytes read plus those written, when copying `size` bytes again and again."""
        buffers = [aligned_copy(np.ones(size, np.uint8)) for _ in range(2)]
        rounds = max(_BYTES_TO_COPY // size, 1)
        addresses = [ctypes.c_void_p(buffer.ctypes.data) for buffer in buffers]
        arguments = (*addresses, ctypes.c_int64(size), ctypes.c_int64(rounds))
        seconds = min(
            _least_seconds(partial(copy, *arguments))
            for copy in (self._loops.copy_by_libc, self._loops.copy_by_vectors)
        )
        return 2 * size * rounds / seconds
