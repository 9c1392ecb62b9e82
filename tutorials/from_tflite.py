"""Compile MediaPipe's TensorFlow Lite segmenter, and cut a person out of a photo."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image

import xnnc
from tutorials.mediapipe_models import fetch_models
from xnnc.verify import verify


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path, nargs="?", help="default: scikit-image's astronaut")
    parser.add_argument("--folder", type=Path, default=Path("build/demo"), help="for the results")
    arguments = parser.parse_args(argv)
    path, folder = arguments.photo, arguments.folder
    photo = Image.open(path).convert("RGB") if path else Image.fromarray(skimage.data.astronaut())

    models = {model.stem: model for model in fetch_models(folder / "mediapipe")}
    model_path, library = models["selfie_segmentation"], folder / "selfie_segmentation.so"
    report = xnnc.compile(model_path, library)

    # The names, the channels-last layout and the types are the file's own.
    (image,), (mask,) = report.inputs, report.outputs
    print(f"{library}: {image.name} {image.shape} -> {mask.name} {mask.shape}")
    height, width = map(int, image.shape[1:3])
    feeds = {image.name: np.asarray(photo.resize((width, height)), np.float32)[np.newaxis] / 255}

    verdict = verify(model_path, library, feeds)
    if not verdict.agrees:
        raise xnnc.Error(verdict.cause)
    print(f"verified: {verdict.outputs[0].detail} against {verdict.outputs[0].reference}")

    with xnnc.load(library) as model:
        is_person = model.run(feeds)[mask.name][0, :, :, 0]
    photo.putalpha(Image.fromarray((255 * is_person).astype(np.uint8)).resize(photo.size))
    photo.save(folder / "cutout.png")
    print(f"wrote {folder / 'cutout.png'}: the person covers {is_person.mean():.0%} of the photo")


if __name__ == "__main__":
    main()
