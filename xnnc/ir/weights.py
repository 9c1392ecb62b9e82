"""The constants of one library, laid out in a single block."""

import hashlib
from pathlib import Path

import numpy as np

from xnnc.ir.graph import Array

ALIGNMENT = 64
# Vector kernels, XNNPACK's among them, may read a little past the end of an array.
_SLACK = 64


class Weights:
    """Writes each distinct array to a file as it is added, so that none has to stay in memory."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._offsets: dict[bytes, int] = {}
        self.size = 0

    def add(self, array: Array) -> str:
        """Store `array`, and return a C expression for its address."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        key = hashlib.sha256(data).digest()
        if key not in self._offsets:
            self._offsets[key] = self.size
            self.size += self._file.write(data) + self._file.write(bytes(-len(data) % ALIGNMENT))
        return f"xnnc_weights + {self._offsets[key]}"

    def close(self) -> None:
        with self._file:
            self._file.write(bytes(_SLACK))
