"""Quantize MobileNetV3-Large, offload it to the Hexagon DSP, and run it on the emulator."""

import argparse
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import xnnc
from tutorials import mobilenet_v3, photos
from xnnc.toolchain.qemu import ensure_qemu


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/demo"), help="for the libraries")
    folder = parser.parse_args(argv).folder
    folder.mkdir(parents=True, exist_ok=True)

    model = mobilenet_v3.pretrained()
    calibration = [{"image": image} for image in photos.views(photos.CALIBRATION)]
    on_cpu, on_dsp = (folder / f"mobilenet_v3_large.{name}.so" for name in ("int8", "hexagon"))

    # HVX computes in 8 bits, so a float model needs `precision` too. A quantized file does not.
    print("compiling for the CPU, then for the DSP")
    xnnc.compile(model, on_cpu, precision="int8", calibration=calibration)
    report = xnnc.compile(
        model, on_dsp, precision="int8", calibration=calibration, offload="hexagon"
    )
    macs = sum(node.macs for node in report.nodes if node.backend == "hexagon")
    calls = sum(step.backend == "fastrpc" for step in report.steps)
    share = macs / sum(node.macs for node in report.nodes)
    print(f"{share:.1%} of the MACs are on the DSP; remote calls in a run: {calls}")

    # On a device, leave these two lines out.
    ensure_qemu("hexagon", print)
    os.environ["XNNC_HEXAGON"] = "emulator"

    feeds = {"image": next(photos.views(photos.UNSEEN))}
    with xnnc.load(on_cpu) as library:
        expected = library.run(feeds)["logits"]
    with xnnc.load(on_dsp) as library, library.profile() as counts:
        logits = library.run(feeds)["logits"]
    difference = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
    print(f"{difference:.1%} from the CPU's logits")

    packets: Counter[str] = Counter()
    for step, count in zip(report.steps, counts, strict=True):
        if step.backend == "hexagon":
            packets[step.name.split("_", 2)[2]] += int(count)
    print(f"{macs / packets.total():.0f} MACs a packet on the emulator. Packets by kind of kernel:")
    for kind, count in packets.most_common():
        print(f"  {count:10,}  {kind}")


if __name__ == "__main__":
    main()
