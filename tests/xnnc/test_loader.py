import _ctypes
import ctypes
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import xnnc
from tests.support import samples

X = samples.random_floats(2, 4)


def assert_dense(model, x=X, weight=samples.WEIGHT):
    expected = samples.dense_answer(np.asarray(x), weight)
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, rtol=1e-5, atol=1e-6)


@pytest.fixture
def model(dense):
    with xnnc.load(dense, threads=2) as model:
        yield model


def test_describes_its_tensors(model):
    assert model.inputs == (xnnc.TensorInfo("x", "float32", (2, 4)),)
    assert model.outputs == (xnnc.TensorInfo("y", "float32", (2, 3)),)


def test_outputs_are_the_caller_s_to_keep(model):
    first = model.run({"x": X})["y"]
    model.run({"x": -X})
    model.close()
    np.testing.assert_allclose(first, samples.dense_answer(X), rtol=1e-5)
    assert first.flags.owndata


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1],
        np.broadcast_to(X[0], X.shape),
        X.astype(">f4"),
        np.frombuffer(X.tobytes(), np.float32).reshape(X.shape),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape),
    ],
    ids=["fortran", "strided", "reversed", "broadcast", "swapped", "read-only", "misaligned"],
)
def test_any_layout(model, x):
    assert_dense(model, x)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "missing input 'x'; the model takes 'x'"),
        ({"z": X}, "unknown input 'z', missing input 'x'"),
        ({"x": X, "z": X}, "unknown input 'z'"),
        ([X], "a dict of arrays by name, not list"),
        ({"x": X.astype(np.float64)}, "'x' has dtype float64, but must be float32"),
        ({"x": X.view(np.int32)}, "'x' has dtype int32, but must be float32"),
        ({"x": None}, "'x' has dtype object"),
        ({"x": [[1], [1, 2]]}, "'x' is not an array"),
        ({"x": X.T}, r"'x' has shape \[4, 2\], but must be \[2, 4\]"),
        ({"x": X.ravel()}, r"'x' has shape \[8\], but must be \[2, 4\]"),
    ],
)
def test_a_bad_input_is_named_and_harmless(model, feeds, message):
    assert_dense(model)
    with pytest.raises(xnnc.Error, match=message):
        model.run(feeds)
    assert_dense(model)


def test_shapes_change_between_runs(build):
    with xnnc.load(build(samples.dense(rows="batch"))) as model:
        assert model.inputs[0].shape == ("batch", 4)
        for rows in (1, 9, 9, 0, 3):
            assert_dense(model, samples.random_floats(rows, 4))


def test_dimensions_of_one_name_must_agree(build):
    add = samples.parse("add (float[n] a, float[n] b) => (float[n] c) { c = Add(a, b) }")
    with xnnc.load(build(add)) as model:
        good = {"b": X[0], "a": X[1]}
        model.run(good)
        with pytest.raises(xnnc.Error, match=r"\bb\b"):
            model.run({"a": X[0, :3], "b": X[0, :2]})
        np.testing.assert_array_equal(model.run(good)["c"], X[0] + X[1])


def test_an_error_from_the_library(lookup):
    with xnnc.load(lookup) as model, pytest.raises(xnnc.Error, match="rows_node"):
        model.run({"ids": np.array([4])})


def test_a_shape_that_depends_on_the_data(build):
    graph = """find (float[n] x) => (int64[1, m] places, float[n] minus) {
        places = NonZero(x)
        minus = Neg(x)
    }"""
    with xnnc.load(build(samples.parse(graph))) as model:
        cases = [np.array(x, np.float32) for x in ([0, 1, 1], [0, 0, 0], [1, 1, 1], [1, 1, 1, 1])]
        for x, outputs in [(x, model.run({"x": x})) for x in cases]:
            assert list(outputs) == ["places", "minus"]
            np.testing.assert_array_equal(outputs["places"], np.nonzero(x), strict=True)


def test_scalars_and_dtypes_that_numpy_lacks(build):
    graph = "widen (bfloat16 x) => (float y) { y = Cast<to = 1>(x) }"
    with xnnc.load(build(samples.parse(graph))) as model:
        y = model.run({"x": ml_dtypes.bfloat16(1.5)})["y"]
    np.testing.assert_array_equal(y, np.float32(1.5), strict=True)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 10**6])
def test_a_bad_thread_count(dense, threads):
    with pytest.raises(xnnc.Error, match="threads must be"):
        xnnc.load(dense, threads)


def test_threads_share_a_model(model):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: assert_dense(model, X * seed), range(400)))


def test_closing_while_others_run(model):
    def run_until_closed():
        while True:
            assert_dense(model)

    with ThreadPoolExecutor(2) as pool:
        runners = [pool.submit(run_until_closed) for _ in range(2)]
        model.close()
        model.close()
    assert all("is closed" in str(runner.exception()) for runner in runners)


def test_a_forked_child_runs_and_closes_it(model):
    assert_dense(model)
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: (assert_dense(model), model.close()), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_it_pickles(model):
    with pickle.loads(pickle.dumps(model)) as copy:
        assert_dense(copy)


def test_compiling_over_a_loaded_library(tmp_path):
    path = tmp_path / "model.so"
    xnnc.compile(samples.dense(), path)
    outsider = ctypes.CDLL(str(path))  # Keeps alive the names that dlopen knows the old file by.
    xnnc.load(path).close()
    with xnnc.load(path) as old:
        xnnc.compile(samples.dense(-samples.WEIGHT), path)
        with xnnc.load(path) as new:
            assert_dense(new, weight=-samples.WEIGHT)
            assert_dense(old)
    _ctypes.dlclose(outsider._handle)


def test_closing_releases_the_file(build):
    library = build(samples.dense())
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    for _ in range(20):
        with xnnc.load(library, threads=3) as model:
            assert_dense(model)
    assert len(list(Path("/proc/self/fd").iterdir())) <= descriptors
    assert str(library) not in Path("/proc/self/maps").read_text()


def test_running_imports_no_compiler(dense):
    script = """
import sys, numpy, xnnc
xnnc.load(sys.argv[1]).run({"x": numpy.zeros((2, 4), "float32")})
print(*sorted({"tvm", "onnx", "onnxruntime", "ml_dtypes", "rich"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, dense]).split() == []
