"""Write three PyTorch models as NAME.pt2, each with its NAME.onnx and its inputs in NAME.npz."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.models import samples
from benchmarks.models.export import Tensors
from benchmarks.models.standard import timm_classifier

_BERT = "sentence-transformers/all-MiniLM-L6-v2"


class _Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = transformers.BertModel.from_pretrained(_BERT, add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids, attention_mask).last_hidden_state


def _bert() -> tuple[torch.nn.Module, Tensors]:
    tokens = samples.tokens(_BERT, 128)
    return _Encoder(), {name: tokens[name] for name in ("input_ids", "attention_mask")}


_MODELS = {
    "mobilenet_v3_large": partial(timm_classifier, "mobilenetv3_large_100.ra_in1k"),
    "resnet18": partial(timm_classifier, "resnet18.a1_in1k"),
    "minilm": _bert,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.models.programs", description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, build in _MODELS.items():
        module, inputs = build()
        examples = tuple(tensor.contiguous() for tensor in inputs.values())
        program = torch.export.export(module.eval(), examples)
        torch.export.save(program, folder / f"{name}.pt2")
        torch.onnx.export(module, examples, folder / f"{name}.onnx", verbose=False)
        arrays = (tensor.numpy() for tensor in examples)
        np.savez(
            folder / name, **dict(zip(program.graph_signature.user_inputs, arrays, strict=True))
        )


if __name__ == "__main__":
    main()
