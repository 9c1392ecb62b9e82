"""One model from each of many families, across both exporters and many opsets."""

from functools import partial

import torch
import torchvision
import transformers
from torch import nn

from benchmarks.models import architectures, samples
from benchmarks.models.export import Call, Export, Recipe, Tensors
from benchmarks.models.standard import timm_classifier

Built = tuple[nn.Module, Tensors]


def _dinov2() -> Built:
    dino = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    # This size needs the position embeddings resized, which puts a cubic Resize in the graph.
    return Call(dino, lambda dino, image: dino(image)[0]), {"image": samples.photo(224)}


def _detr() -> Built:
    detr = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return Call(detr, lambda detr, image: detr(image)[:2]), {"image": samples.photo(320)}


def _distilgpt2() -> Built:
    name = "distilbert/distilgpt2"
    gpt = transformers.AutoModelForCausalLM.from_pretrained(name)
    logits = Call(gpt, lambda gpt, ids: gpt(ids, use_cache=False).logits)
    return logits, {"input_ids": samples.tokens(name, 32)["input_ids"]}


def _t5_encoder() -> Built:
    name = "google-t5/t5-small"
    t5 = transformers.T5EncoderModel.from_pretrained(name)
    return Call(t5, lambda t5, ids: t5(ids)[0]), {
        "input_ids": samples.tokens(name, 96)["input_ids"]
    }


def _whisper_encoder() -> Built:
    name = "openai/whisper-tiny"
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    spectrogram = transformers.AutoFeatureExtractor.from_pretrained(name)(
        samples.sound(8).numpy(), sampling_rate=samples.SAMPLE_RATE, return_tensors="pt"
    )
    return Call(encoder, lambda encoder, mel: encoder(mel)[0]), {"mel": spectrogram.input_features}


def _wav2vec2() -> Built:
    ctc = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return Call(ctc, lambda ctc, sound: ctc(sound).logits), {"sound": samples.sound(1)[None]}


def _calibrated(module: nn.Module, size: int, rows: int | None = None) -> Built:
    """Measure a seeded network's batch-norm statistics, so that activations stay near 1."""
    torch.optim.swa_utils.update_bn(samples.calibration_photos(size)[:, :, :rows].split(8), module)
    return module, {"image": samples.photo(size)[:, :, :rows].contiguous()}


def _shufflenet() -> Built:
    return _calibrated(torchvision.models.shufflenet_v2_x1_0(), 224)


def _ssdlite() -> Built:
    def scores_and_boxes(ssd: nn.Module, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        heads = ssd.head(list(ssd.backbone(image).values()))
        return heads["cls_logits"], heads["bbox_regression"]

    ssd = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    return _calibrated(Call(ssd, scores_and_boxes), 320)


def _lraspp() -> Built:
    lraspp = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    return _calibrated(Call(lraspp, lambda lraspp, image: lraspp(image)["out"]), 320)


def _unet() -> Built:
    return _calibrated(nn.Sequential(architectures.UNet(3, 32, depth=4), nn.Conv2d(32, 2, 1)), 128)


def _crnn() -> Built:
    return _calibrated(architectures.Crnn(characters=37), 128, rows=32)


def _lstm() -> Built:
    words = 10_000
    return architectures.LstmLanguageModel(words, 650), {"words": torch.randint(words, (35, 1))}


_torchscript = partial(Export, dynamo=False)
_IMAGE_SIZE = {2: "height", 3: "width"}

PRETRAINED: dict[str, Recipe] = {
    "convnext_tiny": Export(partial(timm_classifier, "convnext_tiny.fb_in1k"), opset=20),
    "densenet121": _torchscript(partial(timm_classifier, "densenet121.ra_in1k"), opset=7),
    "dinov2_small": _torchscript(_dinov2, opset=14),
    "detr_resnet50": Export(_detr, opset=18),
    "distilgpt2": Export(_distilgpt2, opset=18, dynamic={1: "length"}),
    "t5_small_encoder": _torchscript(_t5_encoder, opset=15, dynamic={0: "batch", 1: "length"}),
    "whisper_tiny_encoder": Export(_whisper_encoder, opset=23),
    "wav2vec2_base": _torchscript(_wav2vec2, opset=17, dynamic={1: "samples"}),
}

# The real architectures with random weights, which cost the same to run.
SEEDED: dict[str, Recipe] = {
    "shufflenet_v2": _torchscript(_shufflenet, opset=10),
    "ssdlite": _torchscript(_ssdlite, opset=13),
    "lraspp": _torchscript(_lraspp, opset=11, dynamic=_IMAGE_SIZE),
    "unet": Export(_unet, opset=21),
    "lstm_language_model": _torchscript(_lstm, opset=9, dynamic={0: "length"}),
    "crnn_gru": _torchscript(_crnn, opset=12),
}
