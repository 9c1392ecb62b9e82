"""Turns a seed into a damaged model file."""

from dataclasses import dataclass
from random import Random

from tests.mutation import onnx_edits, originals, tflite_edits

_FORMATS = {
    ".onnx": (originals.onnx_files, onnx_edits.edit),
    ".tflite": (originals.tflite_files, tflite_edits.edit),
}


def _edit_bytes(random, data):
    at, length = random.randrange(len(data)), random.choice([1, 1, 1, 2, 4, 8])
    replacement = random.choice(
        [
            random.randbytes(length),
            bytes([data[at] ^ 1 << random.randrange(8)]),
            b"\xff" * length,
            bytes(length),
            b"",
        ]
    )
    rest = b"" if random.random() < 0.05 else data[at + (len(replacement) or length) :]
    return data[:at] + replacement + rest


@dataclass(frozen=True)
class Mutant:
    name: str
    data: bytes
    backend: str


def mutant(seed):
    """Return a file with one to three edits, of its bytes or of its structure."""
    random = Random(seed)
    (suffix,) = random.choices(list(_FORMATS), (3, 2))
    files, edit = _FORMATS[suffix]
    data = random.choice(files())
    edit = _edit_bytes if random.random() < 0.3 else edit
    for _ in range(random.choice([1, 1, 2, 3])):
        for _ in range(20):
            if data and (edited := edit(random, data)) != data:
                data = edited
                break
    return Mutant(f"{seed}{suffix}", data, random.choice(["auto", "auto", "xnnpack"]))
