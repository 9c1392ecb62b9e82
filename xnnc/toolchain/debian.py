"""Unpacks Debian packages from the machine's own apt sources, without root."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from xnnc.core.errors import Error


def unpack_packages(names: Sequence[str], folder: Path) -> Iterator[Path]:
    """Unpack one package after another under `folder`, and yield the root of each."""

    def run(*command: str | Path) -> None:
        # Apt needs the user's environment, for its proxy.
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if result.returncode:
            reason = " ".join(result.stderr.split())
            raise Error(f"could not get {' or '.join(names)}: {command[0]}: {reason}")

    if not shutil.which("apt-get"):
        raise Error(f"there is no apt here to get {' or '.join(names)}; install it by hand")
    (folder / "lists" / "partial").mkdir(parents=True)
    apt = ("apt-get", f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}")
    run(*apt, "update")
    for name in names:
        run(*apt, "download", name)
        run("dpkg-deb", "--extract", next(folder.glob(f"{name}_*")), name)
        yield folder / name
