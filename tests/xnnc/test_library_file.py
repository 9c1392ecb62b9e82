import pytest

import xnnc
from tests.support import samples
from xnnc.library_file import read_notices, read_report, seal_library

DAMAGE = {
    "empty": (lambda data: b"", "it is empty"),
    "model": (lambda data: samples.dense().SerializeToString(), "not an ELF file"),
    "lfs": (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "header cut": (lambda data: data[:20], "truncated"),
    "half": (lambda data: data[: len(data) // 2], "truncated"),
    "last byte cut": (lambda data: data[:-1], "truncated"),
    "32-bit": (lambda data: data[:4] + b"\1" + data[5:], "another kind of ELF"),
    "foreign": (lambda data: data.replace(b".xnnc_report", b".some_report"), "no .xnnc_report"),
    "report": (lambda data: data.replace(b'"nodes":', b'"nodes";'), "damaged"),
    "version": (
        lambda data: data.replace(b'"format_version":1', b'"format_version":9'),
        "format version 9",
    ),
}


def test_the_report_is_the_one_that_compile_returned(tmp_path):
    report = xnnc.compile(samples.dense(rows="n"), tmp_path / "m.so", input_shapes={"x": (3, 4)})
    assert read_report(tmp_path / "m.so").to_json() == report.to_json()


@pytest.mark.parametrize("name", ["xnnpack", "pthreadpool", "cpuinfo", "fxdiv", "compiler-rt"])
def test_a_library_carries_its_notices(dense, name):
    assert "Copyright" in read_notices(dense).split(f"{name} ====")[1].split("====")[0]


@pytest.mark.parametrize("reader", [xnnc.load, read_report])
@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_library(dense, tmp_path, reader, damage, message):
    (tmp_path / "bad.so").write_bytes(damage(dense.read_bytes()))
    with pytest.raises(xnnc.Error, match=rf"bad\.so .*{message}"):
        reader(tmp_path / "bad.so")


@pytest.mark.parametrize(("name", "message"), [("absent.so", "No such file"), (".", "directory")])
def test_no_library(tmp_path, name, message):
    with pytest.raises(xnnc.Error, match=f"cannot read .*{message}"):
        xnnc.load(tmp_path / name)


def test_another_architecture_can_be_inspected_but_not_loaded(dense, tmp_path):
    data = dense.read_bytes()
    (tmp_path / "other.so").write_bytes(data[:18] + b"\xf3\0" + data[20:])
    seal_library(tmp_path / "other.so")
    assert read_report(tmp_path / "other.so") == read_report(dense)
    with pytest.raises(xnnc.Error, match="is for ELF machine 243"):
        xnnc.load(tmp_path / "other.so")
