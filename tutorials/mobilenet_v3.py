"""MobileNetV3-Large as an ONNX graph, from weights named as timm names them. Needs no PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

# Given a parameter's name and shape, returns its value.
Weights = Callable[[str, tuple[int, ...]], NDArray[np.float32]]

REPOSITORY = "timm/mobilenetv3_large_100.ra_in1k"
SIZE = 224
CLASSES = 1000

# Each block: kernel; expanded, squeezed (or 0) and output channels; stride; activation.
STAGES = (
    [(3, 16, 0, 16, 1, "Relu")],
    [(3, 64, 0, 24, 2, "Relu"), (3, 72, 0, 24, 1, "Relu")],
    [(5, 72, 24, 40, 2, "Relu"), *2 * [(5, 120, 32, 40, 1, "Relu")]],
    [
        (3, 240, 0, 80, 2, "HardSwish"),
        (3, 200, 0, 80, 1, "HardSwish"),
        *2 * [(3, 184, 0, 80, 1, "HardSwish")],
    ],
    [(3, 480, 120, 112, 1, "HardSwish"), (3, 672, 168, 112, 1, "HardSwish")],
    [(5, 672, 168, 160, 2, "HardSwish"), *2 * [(5, 960, 240, 160, 1, "HardSwish")]],
)


def pretrained() -> onnx.ModelProto:
    """Download the weights, unless they are in the cache, and return the model."""
    weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    return build_model(lambda name, shape: weights[name].reshape(shape))


def build_model(weights: Weights) -> onnx.ModelProto:
    """Return the network, from the normalised "image" to "logits"."""
    net = _Builder(weights)
    x = net.conv("conv_stem", "image", 16, kernel=3, stride=2, norm="bn1", then="HardSwish")
    for stage, blocks in enumerate(STAGES):
        for index, block in enumerate(blocks):
            x = net.block(f"blocks.{stage}.{index}", x, *block)
    x = net.conv("blocks.6.0.conv", x, 960, norm="blocks.6.0.bn1", then="HardSwish")
    x = net.node("GlobalAveragePool", "pool", [x])
    x = net.conv("conv_head", x, 1280, then="HardSwish")
    x = net.node("Flatten", "flatten", [x])
    matrix = net.weight("classifier.weight", CLASSES, 1280)
    net.node("Gemm", "logits", [x, matrix, net.weight("classifier.bias", CLASSES)], transB=1)

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, SIZE, SIZE])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, CLASSES])
    graph = helper.make_graph(net.nodes, "mobilenet_v3_large", [image], [logits], net.initializers)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


class _Builder:
    def __init__(self, weights: Weights) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._weights = weights
        self._channels = {"image": 3}

    def weight(self, name: str, *shape: int) -> str:
        self.initializers.append(numpy_helper.from_array(self._weights(name, shape), name))
        return name

    def node(self, op: str, name: str, inputs: list[str], **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        self._channels[name] = self._channels[inputs[0]]
        return name

    def conv(
        self,
        name: str,
        x: str,
        channels: int,
        *,
        kernel: int = 1,
        stride: int = 1,
        group: int = 1,
        norm: str | None = None,
        then: str | None = None,
    ) -> str:
        """Add a convolution, then a batch norm or else a bias, then perhaps an activation."""
        shape = (channels, self._channels[x] // group, kernel, kernel)
        inputs = [x, self.weight(f"{name}.weight", *shape)]
        if not norm:
            inputs.append(self.weight(f"{name}.bias", channels))
        pads = [kernel // 2] * 4
        x = self.node("Conv", name, inputs, strides=[stride] * 2, pads=pads, group=group)
        self._channels[x] = channels
        if norm:
            parts = ("weight", "bias", "running_mean", "running_var")
            statistics = [self.weight(f"{norm}.{part}", channels) for part in parts]
            x = self.node("BatchNormalization", norm, [x, *statistics])
        return self.node(then, f"{name}.act", [x]) if then else x

    def block(
        self,
        name: str,
        source: str,
        kernel: int,
        expanded: int,
        squeezed: int,
        channels: int,
        stride: int,
        activation: str,
    ) -> str:
        """Add an inverted residual block. One that does not expand has a convolution fewer."""
        norms = (f"{name}.bn{number}" for number in (1, 2, 3))
        x, projection = source, "conv_pw"
        if expanded != self._channels[source]:
            x = self.conv(f"{name}.conv_pw", x, expanded, norm=next(norms), then=activation)
            projection = "conv_pwl"
        window = {"kernel": kernel, "stride": stride, "group": expanded}
        x = self.conv(f"{name}.conv_dw", x, expanded, **window, norm=next(norms), then=activation)
        if squeezed:
            gate = self.node("GlobalAveragePool", f"{name}.se.pool", [x])
            gate = self.conv(f"{name}.se.conv_reduce", gate, squeezed, then="Relu")
            gate = self.conv(f"{name}.se.conv_expand", gate, expanded)
            gate = self.node("HardSigmoid", f"{name}.se.gate", [gate], alpha=1 / 6)
            x = self.node("Mul", f"{name}.se", [x, gate])
        x = self.conv(f"{name}.{projection}", x, channels, norm=next(norms))
        if stride == 1 and channels == self._channels[source]:
            x = self.node("Add", f"{name}.add", [x, source])
        return x
