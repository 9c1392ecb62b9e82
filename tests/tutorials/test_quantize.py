import re

import numpy as np
from safetensors.numpy import save_file

from tutorials import mobilenet_v3, photos, quantize


def test_it_compares_size_speed_and_accuracy(tmp_path, monkeypatch, capsys):
    random, weights = np.random.default_rng(0), {}

    def invent(name, shape):
        if len(shape) > 1:
            value = random.standard_normal(shape) * np.sqrt(1.5 / np.prod(shape[1:]))
        else:
            value = random.uniform(-0.1, 0.1, shape) + name.endswith(("weight", "running_var"))
        weights[name] = value.astype(np.float32)
        return weights[name]

    # Two blocks and two photos show all that the whole would.
    monkeypatch.setattr(
        mobilenet_v3, "STAGES", [[(3, 16, 0, 16, 2, "Relu")], [(5, 72, 24, 40, 2, "HardSwish")]]
    )
    monkeypatch.setattr(photos, "CALIBRATION", ["astronaut"])
    monkeypatch.setattr(photos, "UNSEEN", ["coffee"])
    mobilenet_v3.build_model(invent)
    save_file(weights, tmp_path / "model.safetensors")
    monkeypatch.setattr(quantize, "hf_hub_download", lambda _, name: str(tmp_path / name))

    quantize.main(["--folder", str(tmp_path)])

    out = capsys.readouterr().out
    rows = re.findall(r"^(\w+) +([\d.]+) MB +[\d.]+ ms +([\d.]+)%", out, re.MULTILINE)
    names, sizes, errors = zip(*((name, float(a), float(b)) for name, a, b in rows), strict=True)
    assert names == ("fp32", "fp16", "int8")
    assert sizes[0] > sizes[1] > sizes[2]
    assert 0 == errors[0] < errors[1] < errors[2] < 15
