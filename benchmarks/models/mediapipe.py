"""Write each MediaPipe model that stock LiteRT loads, with a photo as its input in NAME.npz."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
import skimage.transform
from ai_edge_litert.interpreter import Interpreter

from tutorials.mediapipe_models import fetch_models


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.models.mediapipe", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for model in fetch_models(Path(scratch)):
            interpreter = Interpreter(str(model))
            try:
                interpreter.allocate_tensors()
            except RuntimeError as error:
                print(f"Skipping {model.name}: {str(error).splitlines()[0]}")
                continue
            (image,) = interpreter.get_input_details()
            photo = skimage.transform.resize(skimage.data.astronaut(), image["shape"][1:3])
            np.savez(folder / model.stem, **{image["name"]: photo[np.newaxis].astype(np.float32)})
            shutil.copy(model, folder)


if __name__ == "__main__":
    main()
