import numpy as np
import onnx
import pytest

from benchmarks.models.sweep import write_batch, write_length
from tests.support.checks import ints, model, node, onnx_runtime, random


@pytest.fixture
def save(tmp_path):
    def save(proto, **feed):
        onnx.save(onnx.shape_inference.infer_shapes(proto), tmp_path / "source.onnx")
        np.savez(tmp_path / "source.npz", **feed)
        return tmp_path / "source.onnx"

    return save


def answer(path):
    return onnx_runtime(onnx.load(path), dict(np.load(path.with_suffix(".npz"))))[0]


def test_a_batch_has_different_samples_and_starts_with_the_source(save, tmp_path):
    x = random(1, 2, 5)
    source = save(model([node("Reshape", "x to")], {"x": x}, "y", {"to": ints(1, 10)}), x=x)
    write_batch(source, tmp_path / "batch.onnx", 3)
    rows = answer(tmp_path / "batch.onnx")
    assert np.unique(rows, axis=0).shape == (3, 10)
    np.testing.assert_array_equal(rows[:1], answer(source))


@pytest.mark.parametrize(("length", "tokens"), [(2, [7, 8]), (5, [7, 8, 9, 7, 8])])
def test_tokens_are_cut_or_repeated(save, tmp_path, length, tokens):
    source = save(model([node("Abs", "x")], {"x": (np.int64, [1, "n"])}), x=ints([7, 8, 9]))
    write_length(source, tmp_path / "length.onnx", length)
    assert answer(tmp_path / "length.onnx").tolist() == [tokens]
