"""The photos, text and sound that the models are run and calibrated on."""

import math

import skimage.data
import torch
import transformers
from torchvision.transforms import v2

from benchmarks.models.export import Tensors

_IMAGENET = v2.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_PHOTOS = (skimage.data.chelsea, skimage.data.coffee, skimage.data.astronaut, skimage.data.rocket)
_CROPS_PER_PHOTO = 8

SAMPLE_RATE = 16_000
_TEXT = """A beekeeper learns to read a hive long before lifting its lid. In early spring she
stands to one side and counts the foragers that land with pollen on their legs, because pollen
means that the queen is laying. A low, even hum is good news, and a sharp whine is not. By June the
boxes are heavy, and she adds another before the colony decides that it has run out of room and
leaves for the neighbour's chimney. The harvest takes one sticky weekend in August. She always
leaves the bees more than the books advise, since winters in the valley are long, and then she
spends the dark months mending frames, melting wax and promising herself not to buy another hive."""


def photo(size: int) -> torch.Tensor:
    """Return a normalised batch of one square picture of a cat."""
    steps = [v2.ToImage(), v2.Resize(size), v2.CenterCrop(size), v2.ToDtype(torch.float32, True)]
    return _IMAGENET(v2.Compose(steps)(skimage.data.chelsea())).as_subclass(torch.Tensor)[None]


def calibration_photos(size: int) -> torch.Tensor:
    """Return a normalised batch of crops, drawn from torch's global generator."""
    steps = [v2.ToImage(), v2.RandomResizedCrop(size, (0.3, 1)), v2.ToDtype(torch.float32, True)]
    crop = v2.Compose([*steps, _IMAGENET])
    return torch.stack([crop(load()) for load in _PHOTOS for _ in range(_CROPS_PER_PHOTO)])


def tokens(repository: str, length: int) -> Tensors:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    options = {"max_length": length, "truncation": True, "return_token_type_ids": True}
    return dict(tokenizer(_TEXT, return_tensors="pt", **options))


def sound(seconds: int) -> torch.Tensor:
    """Return a noisy buzz whose pitch and loudness move as a voice's do."""
    time = torch.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    phase = torch.cumsum(math.tau * (140 + 30 * torch.sin(5 * time)) / SAMPLE_RATE, 0)
    buzz = sum(torch.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))
    return buzz * torch.sin(12 * time) ** 2 + 0.02 * torch.randn_like(time)
