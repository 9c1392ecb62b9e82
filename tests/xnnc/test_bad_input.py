"""A compile that fails names the cause, and leaves an existing output as it was."""

import os

import pytest

import xnnc
from tests.support import samples

DENSE = samples.dense(rows="n").SerializeToString()


def with_unknown_operator():
    model = samples.dense()
    model.graph.node[1].op_type = "Frobnicate"
    model.graph.node[1].domain = "com.example"
    model.opset_import.add(domain="com.example", version=1)
    return model.SerializeToString()


CASES = {
    "unsupported operator": (with_unknown_operator(), {}, "(?s)(?=.*y_node)(?=.*Frobnicate)"),
    "wrong input name": (DENSE, {"input_shapes": {"image": (1, 4)}}, "image"),
    "wrong input rank": (DENSE, {"input_shapes": {"x": (4,)}}, "'x'"),
    "wrong input size": (DENSE, {"input_shapes": {"x": (1, 5)}}, "'x'"),
    "negative input size": (DENSE, {"input_shapes": {"x": (-2, 4)}}, "'x'"),
    "unknown target": (DENSE, {"target": "z80"}, "z80"),
    "unknown backend": (DENSE, {"backend": "cuda"}, "cuda"),
}


@pytest.mark.parametrize(("contents", "options", "message"), CASES.values(), ids=CASES)
def test_refusal(tmp_path, contents, options, message):
    (tmp_path / "model.onnx").write_bytes(contents)
    (tmp_path / "model.so").write_bytes(b"old")
    before = set(tmp_path.iterdir())
    with pytest.raises(xnnc.Error, match=message):
        xnnc.compile(tmp_path / "model.onnx", tmp_path / "model.so", **options)
    assert (tmp_path / "model.so").read_bytes() == b"old"
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".pt2"])
@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (DENSE[:-30], "truncated"),
        (b"\x1c\0\0\0TFL3\0\0", "truncated"),
        (b"\x89PNG\r\n\x1a\n" * 9, "not an ONNX, TensorFlow Lite or PyTorch model"),
        (b"<!doctype html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=["missing", "empty", "cut onnx", "cut tflite", "png", "html", "lfs"],
)
def test_a_bad_file_gets_one_line(tmp_path, suffix, contents, cause):
    path = tmp_path / f"two\nlines{suffix}"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(xnnc.Error, match=rf"\A.*two\\nlines\{suffix}: .*{cause}.*\Z"):
        xnnc.compile(path, tmp_path / "model.so")


@pytest.mark.parametrize("output", ["file/model.so", "folder", "pipe"])
def test_an_output_that_cannot_be_written(tmp_path, output):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(xnnc.Error, match=output):
        xnnc.compile(samples.dense(), tmp_path / output)
