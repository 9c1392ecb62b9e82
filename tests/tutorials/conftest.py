import math

import numpy as np
import pytest
from safetensors.numpy import save_file

from tutorials import mobilenet_v3, photos


@pytest.fixture
def invent_mobilenet(tmp_path, monkeypatch):
    """Return a function that puts seeded weights in place of the download, and gives the model."""
    random, weights = np.random.default_rng(0), {}

    def invent(name, shape):
        if len(shape) > 1:
            value = random.standard_normal(shape) * math.sqrt(1.5 / math.prod(shape[1:]))
        else:
            value = random.uniform(-0.1, 0.1, shape) + name.endswith(("weight", "running_var"))
        return weights.setdefault(name, value.astype(np.float32))

    def invent_model():
        model = mobilenet_v3.build_model(invent)
        save_file(weights, tmp_path / "model.safetensors")
        monkeypatch.setattr(mobilenet_v3, "hf_hub_download", lambda _, name: str(tmp_path / name))
        return model

    return invent_model


@pytest.fixture
def small_mobilenet(invent_mobilenet, monkeypatch):
    """Two blocks and two photos show all that the whole would."""
    stages = [[(3, 16, 0, 16, 2, "Relu")], [(5, 72, 24, 40, 2, "HardSwish")]]
    monkeypatch.setattr(mobilenet_v3, "STAGES", stages)
    monkeypatch.setattr(photos, "CALIBRATION", ["astronaut"])
    monkeypatch.setattr(photos, "UNSEEN", ["coffee"])
    return invent_mobilenet()
