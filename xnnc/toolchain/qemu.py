"""Finds qemu, or unpacks it from Debian's package into the cache. Neither needs root."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from xnnc.core.errors import Error
from xnnc.toolchain.cache import cache_folder, ensure_entry

ARCHES = ("aarch64", "hexagon")

# The static build was a package of its own until Debian 13.
_PACKAGES = {"qemu-user-static": "qemu-{}-static", "qemu-user": "qemu-{}"}


def _cached(arch: str) -> Path:
    """runtime_c/emulator/cdsprpc.c looks here too."""
    return cache_folder() / "qemu-user" / f"qemu-{arch}"


def find_qemu(arch: str) -> Path | None:
    names = (str(_cached(arch)), f"qemu-{arch}", f"qemu-{arch}-static")
    return next((Path(path) for path in map(shutil.which, names) if path), None)


def unpack_debian_package(name: str, folder: Path) -> None:
    """Get a package through this machine's own apt sources, and leave apt's state as it was."""
    if not shutil.which("apt-get"):
        raise Error(f"there is no apt here to get {name}; install it in this system's own way")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:

        def run(*command: str | Path) -> None:  # Apt needs the user's environment, for its proxy.
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
            if done.returncode:
                raise Error(f"could not get {name}: {' '.join(done.stderr.split())}")

        Path(scratch, "lists", "partial").mkdir(parents=True)
        apt = ("apt-get", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}")
        run(*apt, "update")
        run(*apt, "download", name)
        run("dpkg-deb", "--extract", next(Path(scratch).glob("*.deb")), folder.absolute())


def ensure_qemu(arch: str, progress: Callable[[str], None]) -> Path:
    """Return the qemu that runs programs of one of `ARCHES`, getting it if need be."""

    def fill(result: Path, scratch: Path) -> None:
        progress("getting qemu from Debian's package")
        for package, pattern in _PACKAGES.items():
            unpack_debian_package(package, scratch)
            programs = {each: scratch / "usr" / "bin" / pattern.format(each) for each in ARCHES}
            if all(path.is_file() and not path.is_symlink() for path in programs.values()):
                for each, path in programs.items():
                    path.rename(result / _cached(each).name)
                return
        raise Error(f"neither {' nor '.join(_PACKAGES)} has qemu-{arch}")

    if found := find_qemu(arch):
        return found
    ensure_entry(_cached(arch).parent, fill, progress)
    return _cached(arch)
