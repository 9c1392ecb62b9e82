import re

import onnx
import pytest
import skimage.data
from PIL import Image

from tests.support import checks, samples
from tutorials import deploy_to_arm
from tutorials.classify_photo import preprocess


def test_the_c_program_classifies_as_onnx_runtime_does(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(tmp_path / "zig-cache"))
    model = samples.parse(
        """stand_in (float[1, 3, 224, 224] image) => (float[1, 10] logits) {
            features = Conv<strides = [16, 16]>(image, filters)
            mean = GlobalAveragePool(features)
            logits = Flatten(mean)
        }""",
        filters=samples.random_floats(10, 3, 3, 3),
    )
    onnx.save(model, tmp_path / "model.onnx")

    deploy_to_arm.main([str(tmp_path / "model.onnx"), "--folder", str(tmp_path / "arm")])

    image = preprocess(Image.fromarray(skimage.data.cat()))
    (logits,) = checks.onnx_runtime(model, {"image": image})
    best, logit = re.search(r"class (\d+), logit (\S+)", capsys.readouterr().out).groups()
    assert (int(best), float(logit)) == (logits.argmax(), pytest.approx(logits.max(), abs=1e-3))
