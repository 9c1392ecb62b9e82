"""Train a digit reader in PyTorch, and run it through xnnc in both ways."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import nn

import xnnc

SIZE = 16
DIGITS = "0123456789"


def draw(digit: int, x: int = 5, y: int = 2) -> Image.Image:
    image = Image.new("L", (SIZE, SIZE))
    ImageDraw.Draw(image).text((x, y), DIGITS[digit], fill=255)
    return image


def make_examples() -> tuple[torch.Tensor, torch.Tensor]:
    """Return every digit in several places, and the right answers."""
    cases = [(digit, x, y) for digit in range(len(DIGITS)) for x in range(3, 7) for y in range(3)]
    pixels = torch.tensor([list(draw(*case).tobytes()) for case in cases]) / 255
    return pixels.view(-1, 1, SIZE, SIZE), torch.tensor([digit for digit, _, _ in cases])


class Reader(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 32, 7), nn.BatchNorm2d(32), nn.ReLU())
        self.classify = nn.Linear(32, len(DIGITS))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.classify(self.features(image).amax((2, 3)))
        return logits


def train(images: torch.Tensor, digits: torch.Tensor) -> Reader:
    torch.manual_seed(0)
    reader = Reader()
    optimizer = torch.optim.Adam(reader.parameters(), lr=0.02)
    for _ in range(50):
        optimizer.zero_grad()
        nn.functional.cross_entropy(reader(images), digits).backward()
        optimizer.step()
    reader.eval()
    return reader


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/demo"), help="for the results")
    folder = parser.parse_args(argv).folder
    folder.mkdir(parents=True, exist_ok=True)
    images, digits = make_examples()
    reader = train(images, digits)
    with torch.no_grad():
        expected = reader(images)

    def show(route: str, logits: torch.Tensor) -> None:
        right = (logits.argmax(1) == digits).float().mean()
        difference = (logits - expected).abs().max()
        print(f"{route}: {right:.0%} right, and within {difference:.1e} of PyTorch")

    # Ahead of time: a library that runs without PyTorch, on any number of images.
    dynamic = {"image": {0: torch.export.Dim("batch")}}
    program = torch.export.export(reader, (images[:2],), dynamic_shapes=dynamic)
    xnnc.compile(program, folder / "digits.so")
    with xnnc.load(folder / "digits.so") as model:
        (logits,) = model.run({"image": images.numpy()}).values()
    show("xnnc.compile", torch.from_numpy(logits))

    # In place: the module is compiled on its first call.
    with torch.no_grad():
        show("torch.compile", torch.compile(reader, backend="xnnc")(images))

    torch.export.save(program, folder / "digits.pt2")
    draw(7).save(folder / "seven.png")
    print(f"Next:\n  xnnc run {folder / 'digits.so'} {folder / 'seven.png'} --softmax --top 3")


if __name__ == "__main__":
    main()
