import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import xnnc
from xnnc.toolchain.cache import ensure_entry, entry_path
from xnnc.toolchain.tools import run_tool


def fill(result, scratch):
    (result / "file").write_text("whole")


def ignore(stage):
    pass


def test_the_recipe_names_the_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert entry_path("thing", 1) == entry_path("thing", 1) != entry_path("thing", 2)
    assert entry_path("thing", 1).parent == tmp_path / "xnnc"


def test_a_second_builder_waits_for_the_first(tmp_path):
    entry = tmp_path / "entry"
    waiting = threading.Event()
    builds = []

    def slow_fill(result, scratch):
        builds.append(waiting.wait(60) and not entry.exists())
        fill(result, scratch)

    def read(_):
        return (ensure_entry(entry, slow_fill, lambda stage: waiting.set()) / "file").read_text()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(read, range(2))) == ["whole", "whole"]
    assert builds == [True]


def test_a_failed_build_leaves_nothing_and_shows_the_tool_s_output(tmp_path):
    def failing_fill(result, scratch):
        fill(result, scratch)
        run_tool("build it", [sys.executable, "-c", "raise SystemExit('no room')"], scratch)

    with pytest.raises(xnnc.Error, match=r"could not build it .*\nno room"):
        ensure_entry(tmp_path / "entry", failing_fill, ignore)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_a_killed_build_leaves_a_usable_cache(tmp_path):
    script = """
import os, pathlib, sys
from xnnc.toolchain.cache import ensure_entry
ensure_entry(pathlib.Path(sys.argv[1]), lambda r, s: ((r / "half").touch(), os._exit(9)), print)
"""
    entry = tmp_path / "entry"
    assert subprocess.run([sys.executable, "-c", script, entry], check=False).returncode == 9
    assert [path.name for path in ensure_entry(entry, fill, ignore).iterdir()] == ["file"]
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == [entry]


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(xnnc.Error, match="XDG_CACHE_HOME"):
        ensure_entry(tmp_path / "file" / "entry", fill, ignore)
