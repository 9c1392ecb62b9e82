"""Cross-compile an image classifier and a C program for 64-bit Arm, and run them under qemu."""

import argparse
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import skimage.data
from PIL import Image

import xnnc
from tutorials.classify_photo import preprocess
from xnnc.toolchain.guest import qemu_command

PROGRAM = Path(__file__).with_name("classify.c")


def run(folder: Path, *command: str | Path) -> None:
    print("$", shlex.join(map(str, command)))
    print(subprocess.check_output(command, cwd=folder, text=True), end="")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model",
        type=Path,
        nargs="?",
        default=Path("build/demo/mobilenet_v3_large.onnx"),
        help="default: the one that `make demo` writes",
    )
    parser.add_argument("--folder", type=Path, default=Path("build/arm"), help="for the results")
    arguments = parser.parse_args(argv)
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    library, project = folder / "libmodel.so", folder / "model"
    xnnc.compile(arguments.model, library, target="aarch64", emit_c=project, progress=print)

    # $ORIGIN lets the program find the library beside it, wherever the two are copied.
    compiler = (sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu.2.28", "-O2")
    flags = ("-s", "-Imodel/runtime", "-L.", "-lmodel", "-Wl,-rpath,$ORIGIN")
    run(folder, *compiler, PROGRAM, *flags, "-o", "classify")

    preprocess(Image.fromarray(skimage.data.cat())).tofile(folder / "pixels.bin")
    run(folder, *qemu_command("aarch64", print), "./classify", "pixels.bin")
    print(f"That ran on an emulator. A board needs classify, libmodel.so and pixels.bin: {folder}")


if __name__ == "__main__":
    main()
