"""`xnnc run` on .npy files and images, and its ranking of classes."""

import numpy as np
import pytest
from PIL import Image

import xnnc
from tests.support import samples
from xnnc.cli.images import Preparation, read_image
from xnnc.cli.main import main

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    model = """colours (float[n, 3, 4, 6] image, float[3] bias) => (float[n, 3] scores) {
        means = GlobalAveragePool(image)
        flat = Flatten(means)
        scores = Add(flat, bias)
    }"""
    xnnc.compile(samples.parse(model), folder / "two.so")
    xnnc.compile(samples.dense(), folder / "one.so")
    Image.fromarray(PIXELS).save(folder / "photo.PNG")
    np.save(folder / "x.npy", samples.random_floats(2, 4))
    np.save(folder / "bias.npy", np.array([0, 20, 10], np.float32))
    np.save(folder / "objects.npy", np.array([{}]))
    (folder / "labels.txt").write_text("red\ngreen\nblue\n")
    (folder / "text.jpg").write_text("not a photo")
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    return lambda words: (main(["run", *words.split()]), *capsys.readouterr())


def test_an_npy_file_feeds_the_only_input(run):
    assert run("one.so x.npy -o y.npz")[0] == 0
    expected = samples.dense_answer(np.load("x.npy"))
    np.testing.assert_allclose(np.load("y.npz")["y"], expected, rtol=1e-5)


def test_an_image_is_normalised_and_its_classes_are_ranked(run):
    options = "--mean 0.1,0.2,0.3 --std 0.5 --labels labels.txt --top 2 --softmax -o y.npz"
    status, out, _ = run(f"two.so image=photo.PNG bias=bias.npy {options}")
    assert status == 0
    expected = (PIXELS.mean((0, 1)) / 255 - [0.1, 0.2, 0.3]) / 0.5 + [0, 20, 10]
    np.testing.assert_allclose(np.load("y.npz")["scores"], [expected], rtol=1e-5)
    assert out.split("Top classes:")[1].split() == ["100.0%", "1", "green", "0.0%", "2", "blue"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("two.so photo.PNG", "photo.PNG holds one array, but the model takes 'image', 'bias'"),
        ("two.so bias=bias.npy bias=bias.npy", "input 'bias' is given twice"),
        ("two.so image=text.jpg", "cannot read text.jpg"),
        ("two.so image=photo.PNG --mean 1,2", "one for each channel"),
        ("two.so image=photo.PNG bias=bias.npy --labels text.jpg", "1 labels for 3 classes"),
        ("one.so photo.PNG", "not that of one image"),
        ("one.so objects.npy", "objects.npy is not an .npy file"),
        ("one.so x.npy --std 2", "apply to images"),
        ("one.so x.npy --top 1", "not one row of scores"),
    ],
)
def test_mistakes_get_one_message(words, message, run):
    status, _, error = run(words)
    assert status == 1
    assert message in error


@pytest.mark.parametrize(
    ("dtype", "shape", "expected"),
    [
        ("uint8", (1, 4, 6, 3), PIXELS[np.newaxis]),
        ("int8", (3, "height", "width"), PIXELS.transpose(2, 0, 1).astype(int) - 128),
        ("uint8", (4, 4, 3), PIXELS[:, 1:5]),
    ],
)
def test_an_image_takes_the_inputs_form(dtype, shape, expected, folder):
    array = read_image(folder / "photo.PNG", xnnc.TensorInfo("x", dtype, shape), Preparation())
    np.testing.assert_array_equal(array, expected.astype(dtype), strict=True)
