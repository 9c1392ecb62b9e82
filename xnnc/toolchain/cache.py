"""The user's cache. An entry is a folder that is either whole or absent."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from xnnc.core.errors import Error

PREBUILT_FOLDER = Path(__file__).with_name("prebuilt")  # The entries that a wheel brings.


def cache_folder() -> Path:
    return platformdirs.user_cache_path("xnnc").absolute()


def entry_path(name: str, *recipe: object) -> Path:
    """Return where the entry made from `recipe` is, or will be."""
    name = f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}"
    return (PREBUILT_FOLDER if (PREBUILT_FOLDER / name).is_dir() else cache_folder()) / name


def ensure_entry(
    entry: Path, fill: Callable[[Path, Path], None], progress: Callable[[str], None]
) -> Path:
    """Return `entry`. If it is absent, one process makes it with `fill(result, scratch)`."""
    if entry.is_dir():
        return entry
    try:
        workshop = entry.with_name(f"{entry.name}.partial")
        lock = filelock.FileLock(entry.with_name(f"{entry.name}.lock"))
        entry.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = lock.acquire(blocking=False)
        except filelock.Timeout:
            progress(f"waiting for another process to build {entry.name}")
            held = lock.acquire()
        with held:
            if not entry.is_dir():
                _fill_and_rename(entry, workshop, fill)
    except OSError as error:
        raise Error(f"could not build {entry}: {error}; XDG_CACHE_HOME moves the cache") from error
    return entry


def _fill_and_rename(entry: Path, workshop: Path, fill: Callable[[Path, Path], None]) -> None:
    # A killed build leaves its files, and perhaps compilers that still write to them.
    shutil.rmtree(workshop, ignore_errors=True)
    workshop.mkdir(exist_ok=True)
    try:
        result, scratch = (Path(tempfile.mkdtemp(dir=workshop)) for _ in range(2))
        fill(result, scratch)
        result.chmod(workshop.stat().st_mode)
        result.rename(entry)
    finally:
        shutil.rmtree(workshop, ignore_errors=True)
