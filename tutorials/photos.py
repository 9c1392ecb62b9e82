"""Photos that come with scikit-image, in two sets that share none."""

from collections.abc import Iterable, Iterator

import numpy as np
import skimage.data
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tutorials.classify_photo import preprocess

CALIBRATION = ("chelsea", "astronaut", "coffee", "rocket", "immunohistochemistry")
UNSEEN = ("stereo_motorcycle", "camera", "coins", "clock", "retina", "hubble_deep_field")


def views(names: Iterable[str]) -> Iterator[NDArray[np.float32]]:
    """Yield ten inputs for each photo: the whole and four corners, and each of those mirrored."""
    for name in names:
        loaded = getattr(skimage.data, name)()
        photo = Image.fromarray(loaded[0] if isinstance(loaded, tuple) else loaded)
        width, height = photo.width * 2 // 3, photo.height * 2 // 3
        corners = [(x, y) for x in (0, photo.width - width) for y in (0, photo.height - height)]
        for view in (photo, *(photo.crop((x, y, x + width, y + height)) for x, y in corners)):
            yield from map(preprocess, (view, ImageOps.mirror(view)))
