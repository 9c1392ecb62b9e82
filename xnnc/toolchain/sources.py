"""Gets the source of XNNPACK and of the three libraries that it needs."""

import hashlib
import http.client
import os
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from xnnc.core.errors import Error

UPSTREAM = "https://github.com"

_APT_HELPER = "/usr/lib/apt/apt-helper"
_TIMEOUT_SECONDS = 60

# What the build reads. Archives of one commit differ in their bytes, but these files do not.
_USED = (
    *("CMakeLists.txt", "LICENSE", "libcpuinfo.pc.in"),
    *("cmake", "include", "scripts", "src", "tools"),
)


@dataclass(frozen=True)
class Package:
    name: str  # Of its folder, and of its Debian source package.
    repository: str
    commit: str
    debian_version: str
    digest: str  # From `tree_digest`.


PACKAGES = (
    Package(
        "xnnpack",
        "google/XNNPACK",
        "4ea82e595b36106653175dcb04b2aa532660d0d8",
        "0.0~git20241108.4ea82e5",
        "a82dc6230ed311a90dee4d339a473321e3fa1e201b06656dfce2dc9b01114e0f",
    ),
    Package(
        "pthreadpool",
        "Maratyszcza/pthreadpool",
        "560c60d342a76076f0557a3946924c6478470044",
        "0.0~git20240616.560c60d",
        "31a523c44c4b7eac58c281bd2964b507dc5592a2c63477684089bd6b9db6e2b9",
    ),
    Package(
        "cpuinfo",
        "pytorch/cpuinfo",
        "39ea79a3c132f4e678695c579ea9353d2bd29968",
        "0.0~git20250327.39ea79a",
        "d45e0a29c350eee2e785d73460227cb54672ac3d069617522bb96ec6fe0b630a",
    ),
    Package(
        "fxdiv",
        "Maratyszcza/FXdiv",
        "b408327ac2a15ec3e43352421954f5b1967701d1",
        "0.0~git20200417.b408327",
        "d28611735f1d9793d58ebf5f48e2cbcff5f40cc63670845bdfde073db2baff56",
    ),
)


def get_sources(packages: Sequence[Package], folder: Path, progress: Callable[[str], None]) -> None:
    """Put each package's checked source in `folder / package.name`."""
    root = os.environ.get("XNNPACK_ROOT")
    for package in packages:
        progress(f"getting the source of {package.name}")
        if not root:
            _download(package, folder / package.name)
            continue
        try:
            _copy_checked(package, Path(root, package.name), folder / package.name)
        except Error as error:
            raise Error(
                f"XNNPACK_ROOT: {Path(root, package.name)}: {error}\n{_advice(packages)}"
            ) from None


def describe_routes() -> str:
    """Say where `get_sources` would look."""
    if root := os.environ.get("XNNPACK_ROOT"):
        return f"XNNPACK_ROOT ({root})"
    return ", else ".join([*(["apt's Debian mirror"] if debian_mirrors() else []), UPSTREAM])


def tree_digest(tree: Path) -> str:
    """Return the SHA-256 of the names and contents of the files that the build reads."""
    digest = hashlib.sha256()
    for name in _used_files(tree):
        digest.update(
            os.fsencode(name) + b"\0" + hashlib.sha256((tree / name).read_bytes()).digest()
        )
    return digest.hexdigest()


def debian_mirrors() -> list[str]:
    """Return the Debian mirrors that this machine's apt is set up to use."""
    if not shutil.which("apt-get"):
        return []
    listing = subprocess.run(
        ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"],
        capture_output=True,
        text=True,
        check=False,
    )
    mirrors = dict.fromkeys(uri.rstrip("/") for uri in listing.stdout.split())
    # Other sources are security updates and vendors' own repositories.
    return [uri for uri in mirrors if uri.endswith(("/debian", "/debian.list"))]


def _used_files(tree: Path) -> list[str]:
    paths = [path for name in _USED for path in (tree / name, *(tree / name).rglob("*"))]
    return sorted(path.relative_to(tree).as_posix() for path in paths if path.is_file())


def _copy_checked(package: Package, tree: Path, destination: Path) -> None:
    if not tree.is_dir():
        raise Error("no such folder")
    if tree_digest(tree) != package.digest:
        raise Error(f"checksum mismatch: the files are not those of commit {package.commit}")
    for name in _used_files(tree):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(tree / name, destination / name)


def _upstream_url(package: Package) -> str:
    return f"{UPSTREAM}/{package.repository}/archive/{package.commit}.tar.gz"


def _routes(package: Package) -> Iterator[tuple[str, Callable[[str, Path], None]]]:
    name = package.name
    for mirror in debian_mirrors():
        archive = f"{name}_{package.debian_version}.orig.tar.xz"
        yield f"{mirror}/pool/main/{name[0]}/{name}/{archive}", _fetch_with_apt
    yield _upstream_url(package), _fetch


def _fetch_with_apt(url: str, file: Path) -> None:
    """Apt knows the proxy and the transport that reach its mirror."""
    command = [_APT_HELPER, "download-file", url, str(file)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise Error(" ".join(result.stderr.split()))


def _fetch(url: str, file: Path) -> None:
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        file.write_bytes(response.read())


def _download(package: Package, destination: Path) -> None:
    failures = []
    for url, fetch in _routes(package):
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            archive, tree = Path(scratch, "archive"), Path(scratch, "tree")
            try:
                fetch(url, archive)
                with tarfile.open(archive) as tar:
                    tar.extractall(tree, filter="data")
                # All but Debian's XNNPACK archive wrap their files in one folder.
                top = list(tree.iterdir())
                _copy_checked(package, top[0] if len(top) == 1 else tree, destination)
                return
            except (Error, OSError, EOFError, http.client.HTTPException, tarfile.TarError) as error:
                failures.append(f"  {url}: {' '.join(str(error).split())}")
    tried = "\n".join(failures)
    raise Error(f"could not get the source of {package.name}:\n{tried}\n{_advice(PACKAGES)}")


def _advice(packages: Sequence[Package]) -> str:
    lines = [f"  {package.name}/  from {_upstream_url(package)}" for package in packages]
    return "\n".join(["Set XNNPACK_ROOT to a folder that holds these, unpacked:", *lines])
