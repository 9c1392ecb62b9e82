"""Finds qemu-hexagon, or unpacks it from Debian's package into the cache. Neither needs root."""

import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from xnnc.core.errors import Error
from xnnc.toolchain.cache import cache_folder, ensure_entry

_PROGRAMS = ("qemu-hexagon", "qemu-hexagon-static")
# The static build was a package of its own until Debian 13.
_PACKAGES = ("qemu-user-static", "qemu-user")


def _cached() -> Path:
    """runtime_c/emulator/cdsprpc.c looks here too."""
    return cache_folder() / "qemu" / _PROGRAMS[0]


def find_qemu() -> Path | None:
    found = (shutil.which(name) for name in (str(_cached()), *_PROGRAMS))
    return next((Path(path) for path in found if path), None)


def _run(command: list[str], folder: Path) -> None:
    """Apt needs the user's environment, for its proxy."""
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        raise Error(f"could not get qemu-hexagon: {command[0]}: {' '.join(result.stderr.split())}")


def ensure_qemu(progress: Callable[[str], None]) -> Path:
    """Return qemu-hexagon, getting it through the machine's own apt sources if need be."""

    def fill(result: Path, scratch: Path) -> None:
        progress("getting qemu-hexagon from Debian's package")
        (scratch / "lists" / "partial").mkdir(parents=True)
        apt = ["apt-get", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
        _run([*apt, "update"], scratch)
        for package in _PACKAGES:
            _run([*apt, "download", package], scratch)
            _run(["dpkg-deb", "--extract", str(next(scratch.glob(f"{package}_*"))), "."], scratch)
            for program in (scratch / "usr" / "bin" / name for name in _PROGRAMS):
                if program.is_file() and not program.is_symlink():
                    program.rename(result / _PROGRAMS[0])
                    return
        raise Error(f"neither {' nor '.join(_PACKAGES)} has qemu-hexagon")

    if found := find_qemu():
        return found
    if not shutil.which("apt-get"):
        raise Error("there is no apt here to get qemu-hexagon; install it, and put it on PATH")
    return ensure_entry(_cached().parent, fill, progress) / _PROGRAMS[0]
