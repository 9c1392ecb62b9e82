"""Well-known networks that none of the libraries ships."""

import torch
from torch import nn
from torchvision.ops import Conv2dNormActivation


class UNet(nn.Module):
    """One level of a U-Net around the levels below it."""

    def __init__(self, channels: int, width: int, depth: int) -> None:
        super().__init__()
        self.encode = _double_convolution(channels, width)
        deeper = (
            UNet(width, 2 * width, depth - 1)
            if depth > 1
            else _double_convolution(width, 2 * width)
        )
        self.below = nn.Sequential(
            nn.MaxPool2d(2), deeper, nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        )
        self.decode = _double_convolution(2 * width, width)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skip = self.encode(image)
        return self.decode(torch.cat([skip, self.below(skip)], dim=1))


def _double_convolution(channels: int, width: int) -> nn.Module:
    return nn.Sequential(Conv2dNormActivation(channels, width), Conv2dNormActivation(width, width))


class LstmLanguageModel(nn.Module):
    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.lstm = nn.LSTM(width, width, num_layers=2)
        self.decode = nn.Linear(width, words)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        return self.decode(self.lstm(self.embed(words))[0])


class Crnn(nn.Module):
    """Reads a line of text 32 pixels high: convolutions, then a GRU in both directions."""

    def __init__(self, characters: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            Conv2dNormActivation(3, 64),
            nn.MaxPool2d(2),
            Conv2dNormActivation(64, 128),
            nn.MaxPool2d(2),
            _double_convolution(128, 256),
            nn.MaxPool2d((2, 1)),
            _double_convolution(256, 512),
            nn.MaxPool2d((2, 1)),
            Conv2dNormActivation(512, 512, kernel_size=2, padding=0),
        )
        self.gru = nn.GRU(512, 256, num_layers=2, bidirectional=True)
        self.decode = nn.Linear(512, characters)

    def forward(self, line: torch.Tensor) -> torch.Tensor:
        columns = self.features(line).squeeze(2).permute(2, 0, 1)
        return self.decode(self.gru(columns)[0])
