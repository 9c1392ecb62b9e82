"""Write NAME.onnx, and its inputs as NAME.npz, for each model that the folder lacks."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.models import standard, varied

SETS = {"standard": standard.RECIPES, "varied": varied.PRETRAINED | varied.SEEDED}
RECIPES = SETS["standard"] | SETS["varied"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--only", nargs="+", choices=[*SETS, *RECIPES], default=SETS, help="sets or models"
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in (name for choice in arguments.only for name in SETS.get(choice, [choice])):
        model = arguments.folder / f"{name}.onnx"
        if not model.exists():
            unfinished = model.with_suffix(".partial")
            np.savez(model.with_suffix(".npz"), **RECIPES[name](unfinished))
            unfinished.rename(model)
        print(f"{model}: {model.stat().st_size / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
