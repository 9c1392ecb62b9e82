import re

import numpy as np
from safetensors.numpy import save_file

from tutorials import mobilenet_v3, offload_to_hexagon, photos


def test_a_float_model_is_quantized_and_offloaded(tmp_path, monkeypatch, capsys):
    random, weights = np.random.default_rng(0), {}

    def invent(name, shape):
        if len(shape) > 1:
            value = random.standard_normal(shape) * np.sqrt(1.5 / np.prod(shape[1:]))
        else:
            value = random.uniform(-0.1, 0.1, shape) + name.endswith(("weight", "running_var"))
        return weights.setdefault(name, value.astype(np.float32))

    # Two blocks have every kind of layer that the whole does.
    stages = [[(3, 16, 0, 16, 2, "Relu")], [(5, 72, 24, 40, 2, "HardSwish")]]
    monkeypatch.setattr(mobilenet_v3, "STAGES", stages)
    monkeypatch.setattr(photos, "CALIBRATION", ["astronaut"])
    mobilenet_v3.build_model(invent)
    save_file(weights, tmp_path / "model.safetensors")
    monkeypatch.setattr(offload_to_hexagon, "hf_hub_download", lambda _, name: str(tmp_path / name))

    offload_to_hexagon.main(["--folder", str(tmp_path)])

    out = capsys.readouterr().out
    assert float(re.search(r"([\d.]+)% of the MACs", out)[1]) >= 99
    assert float(re.search(r"([\d.]+)% from the CPU", out)[1]) < 10
    assert re.search(r"[\d,]+  depthwise", out)
