"""The models that xnnc is tuned on. All have pretrained weights from huggingface.co."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_static
from onnxruntime.tools import onnx_model_utils

from benchmarks.models import samples
from benchmarks.models.export import Call, Export, Feed, Recipe, Tensors

_MINILM = "Xenova/all-MiniLM-L6-v2"


def timm_classifier(name: str) -> tuple[torch.nn.Module, Tensors]:
    return timm.create_model(name, pretrained=True), {"image": samples.photo(224)}


def _vit() -> tuple[torch.nn.Module, Tensors]:
    vit = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224"
    )
    return Call(vit, lambda vit, image: vit(image).logits), {"image": samples.photo(224)}


def _minilm(path: Path, *, file: str = "model.onnx", dynamic: bool = False) -> Feed:
    model = onnx.load(hf_hub_download(_MINILM, file, subfolder="onnx"))
    tokens = samples.tokens(_MINILM, 128)
    feed = {value.name: tokens[value.name].numpy() for value in model.graph.input}
    if not dynamic:
        for name, array in feed.items():
            onnx_model_utils.make_input_shape_fixed(model.graph, name, list(array.shape))
        onnx_model_utils.fix_output_shapes(model)
    onnx.save(model, path)
    return feed


def _int8(float_recipe: Recipe, path: Path) -> Feed:
    """Quantize to the QDQ form, with a scale for each channel of a weight."""
    feed = float_recipe(path)
    batches = ({"image": crop[None].numpy()} for crop in samples.calibration_photos(224))
    reader = SimpleNamespace(get_next=partial(next, batches, None))
    quantize_static(onnx.load(path), path, reader, per_channel=True)
    return feed


_MOBILENET_V2 = Export(partial(timm_classifier, "mobilenetv2_100.ra_in1k"))
_RESNET50 = Export(partial(timm_classifier, "resnet50.a1_in1k"))

RECIPES: dict[str, Recipe] = {
    "mobilenet_v3_large": Export(partial(timm_classifier, "mobilenetv3_large_100.ra_in1k")),
    "mobilenet_v2": _MOBILENET_V2,
    "efficientnet_b0": Export(partial(timm_classifier, "efficientnet_b0.ra_in1k")),
    "resnet18": Export(partial(timm_classifier, "resnet18.a1_in1k")),
    "resnet50": _RESNET50,
    "vit_base": Export(_vit),
    "minilm": _minilm,
    "minilm_dynamic": partial(_minilm, dynamic=True),
    "minilm_dynq": partial(_minilm, file="model_quantized.onnx"),
    "mobilenet_v2_int8": partial(_int8, _MOBILENET_V2),
    "resnet50_int8": partial(_int8, _RESNET50),
}
