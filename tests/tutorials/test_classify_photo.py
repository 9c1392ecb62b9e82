import json
import re

import numpy as np
import onnxruntime
import skimage.data
from PIL import Image

from tutorials import classify_photo
from tutorials.mobilenet_v3 import CLASSES


def test_it_classifies_as_onnx_runtime_does(invent_mobilenet, tmp_path, monkeypatch, capsys):
    model = invent_mobilenet()
    labels = {index: f"class-{index}" for index in range(CLASSES)}
    (tmp_path / "config.json").write_text(json.dumps({"id2label": labels}))
    monkeypatch.setattr(classify_photo, "hf_hub_download", lambda _, name: str(tmp_path / name))

    classify_photo.main(["--folder", str(tmp_path)])

    image = classify_photo.preprocess(Image.fromarray(skimage.data.cat()))
    (logits,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"image": image})
    likeliest = [labels[index] for index in np.argsort(-logits[0])[:5]]
    out = capsys.readouterr().out
    assert re.findall(r"class-\d+", out) == 2 * likeliest
    assert float(re.search(r"backend=xnnpack.* ([\d.]+)% of its MACs", out)[1]) >= 99
    assert out.count("verified") == out.count("latency") == 2
