"""xnnc works outside the checkout. The dependencies are borrowed from this environment."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import samples

CHECKOUT = Path(__file__).parents[2]
OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]


def run(*command, cwd=None):
    return subprocess.check_output(command, cwd=cwd, text=True)


@pytest.fixture
def clone(tmp_path):
    """A repository of the checkout's files as they are now, committed or not."""
    clone = tmp_path / "clone"
    listing = run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    )
    for name in filter(None, listing.split("\0")):
        if (CHECKOUT / name).exists():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, clone / name, follow_symlinks=False)
    run("git", "init", "--quiet", cwd=clone)
    run("git", "add", ".", cwd=clone)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run("git", *identity, "commit", "--quiet", "--no-gpg-sign", "-m", "Test", cwd=clone)
    return clone


def wheel(clone):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", clone.parent, clone)
    return next(clone.parent.glob("xnnc-*.whl"))


def git_url(clone):
    return f"git+{clone.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_compiles_and_runs(source, clone, tmp_path):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    python, command = environment / "bin" / "python", environment / "bin" / "xnnc"
    # A folder named in a .pth file has its own .pth files ignored, and so the editable install.
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", source(clone), cwd=tmp_path)
    shutil.rmtree(clone)

    found = run(python, "-c", "import xnnc; print(xnnc.__file__)", cwd=tmp_path)
    assert Path(found).is_relative_to(packages)
    assert {path.name.split("-")[0] for path in packages.iterdir()} == {"xnnc", "borrowed.pth"}

    x = samples.random_floats(2, 4)
    onnx.save(samples.dense(), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x=x)
    run(command, "compile", "model.onnx", "-o", "model.so", cwd=tmp_path)
    run(command, "run", "model.so", "inputs.npz", "-o", "outputs.npz", cwd=tmp_path)
    y = np.load(tmp_path / "outputs.npz")["y"]
    np.testing.assert_allclose(y, samples.dense_answer(x), rtol=1e-5)
