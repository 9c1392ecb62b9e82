import onnx
import pytest

import xnnc
from tests.support import samples
from xnnc.cli.main import main


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Save a model as model.onnx in a new folder, and return the model.so beside it."""

    def build(model, **options):
        folder = tmp_path_factory.mktemp("library")
        onnx.save(model, folder / "model.onnx")
        xnnc.compile(folder / "model.onnx", folder / "model.so", **options)
        return folder / "model.so"

    return build


@pytest.fixture(scope="session")
def dense(build):
    return build(samples.dense(), backend="xnnpack")


@pytest.fixture(scope="session")
def lookup(build):
    return build(samples.lookup())


@pytest.fixture
def cli(capsys):
    """Run the command, and return its status, stdout and stderr."""

    def cli(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return cli
