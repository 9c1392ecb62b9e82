"""The convolutions of well-known image classifiers, on an input of 224 x 224."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Convolution:
    """A square window on a square image, padded by half the window."""

    size: int
    inputs: int
    outputs: int
    window: int = 1
    stride: int = 1
    groups: int = 1

    @property
    def result_size(self) -> int:
        return -(-self.size // self.stride)

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        return self.outputs, self.inputs // self.groups, self.window, self.window

    @property
    def depth(self) -> int:
        """The products in each sum."""
        return self.inputs // self.groups * self.window**2

    @property
    def macs(self) -> int:
        return self.result_size**2 * self.outputs * self.depth

    @property
    def elements(self) -> int:
        """Of the input, the weights and the result."""
        return self.size**2 * self.inputs + (self.depth + self.result_size**2) * self.outputs

    def __str__(self) -> str:
        groups = {1: "", self.inputs: ", depthwise"}.get(self.groups, f", {self.groups} groups")
        window = f"{self.window}x{self.window}" + f"/{self.stride}" * (self.stride > 1)
        return f"{self.size}x{self.size}, {self.inputs} to {self.outputs}, {window}{groups}"


def _mobilenet(
    stem: int, blocks: Sequence[tuple[int, int, int, int]], head: int | None = None
) -> Iterator[Convolution]:
    """Each block is a window, the expanded and output channels, and a stride."""
    yield Convolution(224, 3, stem, 3, 2)
    size, channels = 112, stem
    for window, expanded, outputs, stride in blocks:
        if expanded != channels:
            yield Convolution(size, channels, expanded)
        yield Convolution(size, expanded, expanded, window, stride, expanded)
        size, channels = size // stride, outputs
        yield Convolution(size, expanded, outputs)
    if head:
        yield Convolution(size, channels, head)


def _resnet(*, bottleneck: bool, groups: int = 1) -> Iterator[Convolution]:
    yield Convolution(224, 3, 64, 7, 2)
    size, channels = 56, 64
    for width in (64, 128, 256, 512):
        inner, outputs = width * (2 if groups > 1 else 1), width * (4 if bottleneck else 1)
        for stride in (1 if width == 64 else 2, 1):  # Later blocks repeat the second.
            if channels != outputs:
                yield Convolution(size, channels, outputs, 1, stride)
            if bottleneck:
                yield Convolution(size, channels, inner)
                yield Convolution(size, inner, inner, 3, stride, groups)
                yield Convolution(size // stride, inner, outputs)
            else:
                yield Convolution(size, channels, outputs, 3, stride)
            size, channels = size // stride, outputs


def _squeezenet() -> Iterator[Convolution]:
    yield Convolution(224, 3, 64, 3, 2)
    channels = 64
    for size, squeezed in 2 * [(55, 16)] + 2 * [(27, 32)] + 2 * [(13, 48)] + 2 * [(13, 64)]:
        yield Convolution(size, channels, squeezed)
        yield from (Convolution(size, squeezed, 4 * squeezed, window) for window in (1, 3))
        channels = 8 * squeezed
    yield Convolution(13, channels, 1000)


def _vgg() -> Iterator[Convolution]:
    channels = 3
    for size, width in ((224, 64), (112, 128), (56, 256), (28, 512), (14, 512)):
        yield from (Convolution(size, inputs, width, 3) for inputs in (channels, width))
        channels = width


# Blocks that repeat the one before are left out.
# fmt: off
_V1 = [
    (3, 32, 64, 1), (3, 64, 128, 2), (3, 128, 128, 1), (3, 128, 256, 2), (3, 256, 256, 1),
    (3, 256, 512, 2), (3, 512, 512, 1), (3, 512, 1024, 2), (3, 1024, 1024, 1),
]
_V2 = [
    (3, 32, 16, 1), (3, 96, 24, 2), (3, 144, 24, 1), (3, 144, 32, 2), (3, 192, 32, 1),
    (3, 192, 64, 2), (3, 384, 64, 1), (3, 384, 96, 1), (3, 576, 96, 1), (3, 576, 160, 2),
    (3, 960, 160, 1), (3, 960, 320, 1),
]
_V3_LARGE = [
    (3, 16, 16, 1), (3, 64, 24, 2), (3, 72, 24, 1), (5, 72, 40, 2), (5, 120, 40, 1),
    (3, 240, 80, 2), (3, 200, 80, 1), (3, 184, 80, 1), (3, 480, 112, 1), (3, 672, 112, 1),
    (5, 672, 160, 2), (5, 960, 160, 1),
]
_V3_SMALL = [
    (3, 16, 16, 2), (3, 72, 24, 2), (3, 88, 24, 1), (5, 96, 40, 2), (5, 240, 40, 1),
    (5, 120, 48, 1), (5, 144, 48, 1), (5, 288, 96, 2), (5, 576, 96, 1),
]
# fmt: on

# Each network's distinct layers, but for those that work on one pixel.
NETWORKS = {
    name: list(dict.fromkeys(layers))
    for name, layers in {
        "mobilenet_v1": _mobilenet(32, _V1),
        "mobilenet_v2": _mobilenet(32, _V2, 1280),
        "mobilenet_v3_large": _mobilenet(16, _V3_LARGE, 960),
        "mobilenet_v3_small": _mobilenet(16, _V3_SMALL, 576),
        "resnet18": _resnet(bottleneck=False),
        "resnet50": _resnet(bottleneck=True),
        "resnext50": _resnet(bottleneck=True, groups=32),
        "squeezenet": _squeezenet(),
        "vgg16": _vgg(),
    }.items()
}
