"""Writes the CMake project of `--emit-c`, which builds a model's library without Python."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from xnnc.library_file import NOTICES_SECTION
from xnnc.toolchain.link import RUNTIME_FOLDER, notices
from xnnc.toolchain.tools import ZIG, run_tool
from xnnc.toolchain.xnnpack import build_xnnpack

_CMAKE_FILE = Path(__file__).with_name("CMakeLists.txt")
_KERNELS_FILE, _NOTICES_FILE = "libkernels.a", "NOTICES.txt"


def write_project(project: Path, build: Path, arch: str, progress: Callable[[str], None]) -> None:
    """Fill the folder `project` from `build`, in which a library has been linked."""
    progress("writing the CMake project")
    xnnpack = build_xnnpack(arch, progress)
    shutil.copytree(xnnpack, project / "xnnpack", dirs_exist_ok=True, copy_function=shutil.copyfile)
    (project / "runtime").mkdir(exist_ok=True)
    for path in RUNTIME_FOLDER.glob("*.[ch]"):
        shutil.copyfile(path, project / "runtime" / path.name)

    # One archive, so that objects left by an earlier model in this folder cannot be linked.
    objects = sorted(build.glob("kernels_*.o"))
    run_tool("archive the kernels", [ZIG, "ar", "qcD", _KERNELS_FILE, *objects], build)
    (data,) = build.glob("*.S")
    embedded = re.findall(r'^\.incbin "(.+)"', data.read_text(), re.MULTILINE)
    for path in (*build.rglob("*program.c"), *(build / n for n in (_KERNELS_FILE, *embedded))):
        shutil.copyfile(path, project / path.name)

    # GNU ld would drop the notices if they were in an object of their own.
    (project / _NOTICES_FILE).write_text(notices(xnnpack))
    section = f'.section {NOTICES_SECTION},""\n.incbin "{_NOTICES_FILE}"\n'
    (project / data.name).write_text(f"{data.read_text()}\n{section}")
    (project / _CMAKE_FILE.name).write_text(_CMAKE_FILE.read_text().replace("@ARCH@", arch))
