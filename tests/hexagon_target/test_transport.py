"""Loading, the calls that reach FastRPC, and a DSP that dies or hangs."""

import os
import platform
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import xnnc
from xnnc.toolchain.glibc import LINK_INPUTS, capture_glibc, clang_command
from xnnc.toolchain.hexagon import build_emulator
from xnnc.toolchain.tools import ZIG, run_tool


def assert_runs(model, built):
    (actual,) = model.run(built.feed).values()
    assert np.abs(actual.astype(int) - built.expected).max() <= 1


def emulators():
    """Return the ids of this process's qemu children, those that are dead but not reaped too."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, rest = stat.read_text().rpartition(")")
            if "qemu" in name and int(rest.split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def held():
    maps = Path("/proc/self/maps").read_text()
    return emulators(), len(list(Path("/proc/self/fd").iterdir())), maps.count("xnnc-emulator")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"XNNC_HEXAGON": ""}, "needs a Hexagon DSP.*XNNC_HEXAGON=emulator.*without --offload"),
        ({"XNNC_HEXAGON": "simulator"}, "XNNC_HEXAGON is 'simulator'; set it to 'emulator'"),
        ({"XNNC_HEXAGON_TIMEOUT": "soon"}, "XNNC_HEXAGON_TIMEOUT is 'soon'"),
        ({"XNNC_HEXAGON_TIMEOUT": "nan"}, "XNNC_HEXAGON_TIMEOUT is 'nan'"),
        ({"PATH": "{empty}", "XDG_CACHE_HOME": "{empty}"}, "xnnc doctor --emulator"),
        ({"TMPDIR": "{empty}/absent"}, "cannot write .*TMPDIR moves it"),
    ],
)
def test_load_fails_and_says_what_to_do(built, monkeypatch, tmp_path, variables, message):
    before = held()
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(empty=tmp_path))
    with pytest.raises(xnnc.Error, match=message):
        xnnc.load(built.library)
    assert held() == before


def test_closing_leaves_nothing(built, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    before = held()
    with xnnc.load(built.library) as model:
        assert_runs(model, built)
        assert len(emulators()) == 1
        assert not list(tmp_path.iterdir())
    assert held() == before


def test_two_loads_run_side_by_side(built):
    def use(_):
        with xnnc.load(built.library, threads=1) as model:
            for _ in range(5):
                assert_runs(model, built)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(use, range(2)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_its_own_dsp(built):
    with xnnc.load(built.library, threads=1) as model:
        if (child := os.fork()) == 0:
            status = 1
            try:
                assert_runs(model, built)
                model.close()
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert_runs(model, built)


def test_a_dsp_that_dies_in_a_call(built):
    with xnnc.load(built.library) as model:
        (qemu,) = emulators()
        os.kill(qemu, signal.SIGSTOP)  # The call cannot end before the next signal arrives.
        threading.Timer(0.2, os.kill, (qemu, signal.SIGKILL)).start()
        with pytest.raises(xnnc.Error, match=r"Conv .*the DSP died"):
            model.run(built.feed)
        assert not emulators()
        assert_runs(model, built)


def test_a_dsp_that_hangs_in_a_call(built, monkeypatch):
    monkeypatch.setenv("XNNC_HEXAGON_TIMEOUT", "3")
    before = held()
    with xnnc.load(built.library) as model:
        os.kill(*emulators(), signal.SIGSTOP)
        with pytest.raises(xnnc.Error, match="did not answer in 3 s"):
            model.run(built.feed)
        assert not emulators()
        assert_runs(model, built)
    assert held() == before


_RUN_TWICE = """
import contextlib, sys, numpy, xnnc
with xnnc.load(sys.argv[1]) as model, model.profile() as counts:
    for _ in range(2):
        with contextlib.suppress(xnnc.Error):
            model.run({info.name: numpy.zeros(info.shape, info.dtype) for info in model.inputs})
assert not counts[1:].any(), "a device has no packet counter"
"""
_OPEN = ["control 2 3 1", "control 1 3 -1 262144", "open"]
_LOAD = [*_OPEN, "alloc 25 1", "invoke 02010000", "free", "alloc 25 1"]
_RUN, _CLOSE = ["invoke 03020200"], ["close", "free"]


@pytest.mark.parametrize(
    ("variables", "calls"),
    [({}, _LOAD + 2 * _RUN + _CLOSE), ({"FAIL_RUNS": "1"}, 2 * (_LOAD + _RUN + _CLOSE))],
    ids=["working", "failing"],
)
def test_the_calls_that_a_device_would_see(built, tmp_path, variables, calls):
    arch, source = platform.machine(), Path(__file__).with_name("spy.c")
    libc = [capture_glibc(arch, print) / name for name in LINK_INPUTS]
    run_tool("compile", [*clang_command(arch), "-c", "-fPIC", source], tmp_path)
    run_tool("link", [ZIG, "ld.lld", "-shared", "spy.o", *libc, "-olibcdsprpc.so"], tmp_path)
    device = {"XNNC_HEXAGON": "", "LD_LIBRARY_PATH": tmp_path, "EMULATOR": build_emulator(arch)}
    command = [sys.executable, "-c", _RUN_TWICE, built.library]
    log = subprocess.check_output(command, env=os.environ | device | variables, text=True)
    uri = r" file:////\S+_skel\.so\?xnnc_skel_handle_invoke&_modver=1\.0&_dom=cdsp"
    assert re.sub(uri, "", log).splitlines() == calls
