"""Values of single operators: old opsets, and corners that importers are known to get wrong."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support.checks import (
    check,
    floats,
    ints,
    model,
    node,
    onnx_reference,
    onnx_runtime,
    random,
    single,
)
from xnnc.core.options import Options
from xnnc.relay_frontend import import_onnx

IMAGE, CUBE, EMPTY = random(1, 4, 7, 6), random(2, 3, 4), random(2, 0, 3)
SPECIAL = floats(np.nan, np.inf, -np.inf, -1, 0, 2)
CHANNELS = [random(4, seed=seed) for seed in range(3)] + [random(4) ** 2]
BYTES = (random(1, 4, 5, 5) * 60 + 128).clip(0, 255).astype(np.uint8)
FILTERS = (random(6, 2, 3, 3) * 50).clip(-127, 127).astype(np.int8)
BOXES = np.abs(random(2, 12, 4)) + 0.5
ROIS = np.float32([[0, 0, 5, 4], [1.5, 2.2, 3.1, 9], [-3, -3, 1, 1]])


def resize(scales=None, sizes=None, **attributes):
    return single("Resize", IMAGE, None, scales, sizes, **attributes)


def recurrent(op, gates, *extra, directions=1, **attributes):
    """Make a layer of 3 hidden units, for a batch of 2 with lengths 5 and 3."""
    shapes = [(gates * 3, 4), (gates * 3, 3), (gates * 6,)]
    weights = [random(directions, *shape) / 2 for shape in shapes]
    operands = (random(5, 2, 4), *weights, np.int32([5, 3]), random(directions, 2, 3), *extra)
    return single(op, *operands, outputs=2 + (op == "LSTM"), hidden_size=3, **attributes)


# fmt: off
AS_ONNX_RUNTIME = {
    "softmax-11-flattens": single("Softmax", CUBE, opset=11),
    "hardmax-11": single("Hardmax", CUBE, opset=11),
    "clip-7": single("Clip", CUBE, opset=7, min=-0.5),
    "slice-9": single("Slice", CUBE, opset=9, starts=[1, -3], ends=[9, -1], axes=[0, 2]),
    "pad-7": single("Pad", CUBE, opset=7, pads=[0, 1, 0, 0, 0, 2], value=1.5),
    "split-11": single("Split", CUBE, opset=11, outputs=2, axis=2, split=[1, 3]),
    "topk-9": single("TopK", CUBE, opset=9, outputs=2, k=2),
    "reduce-mean-13": single("ReduceMean", CUBE, opset=13, axes=[0, -1], keepdims=0),
    "upsample-7": single("Upsample", IMAGE, opset=7, scales=[1, 1, 2.0, 1.5], mode="linear"),
    "resize-10-down": single("Resize", IMAGE, floats(1, 1, 0.6, 1.5), opset=10),
    "resize-11-tf": single("Resize", IMAGE, floats(), floats(1, 1, 1.5, 0.5), opset=11,
                           coordinate_transformation_mode="tf_half_pixel_for_nn"),
    "batch-norm-7-per-pixel": single("BatchNormalization", CUBE, *[random(3, 4) ** 2] * 4,
                                     opset=7, spatial=0),
    "resize-fractional": resize(floats(1, 1, 1.7, 0.6), mode="linear"),
    "resize-bilinear": resize(sizes=ints(1, 4, 3, 11), mode="linear"),
    "resize-nearest-down": resize(sizes=ints(1, 4, 3, 4)),
    "resize-cubic": resize(floats(1, 1, 2, 0.8), mode="cubic", exclude_outside=1),
    "conv-same-lower": single("Conv", IMAGE, random(6, 2, 2, 3), group=2, strides=[2, 2],
                              auto_pad="SAME_LOWER"),
    "deconv-output-shape": single("ConvTranspose", IMAGE, random(4, 3, 3, 3), random(6), group=2,
                                  strides=[2, 3], output_shape=[14, 17]),
    "deconv-dilated": single("ConvTranspose", CUBE, random(3, 2, 3), strides=[3], dilations=[2],
                             pads=[1, 2], output_padding=[1]),
    "average-dilated": single("AveragePool", IMAGE, kernel_shape=[2, 2], dilations=[2, 3],
                              pads=[1, 0, 1, 1]),
    "average-ceil": single("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1,
                           pads=[1, 1, 1, 1], count_include_pad=1),
    "max-pool-indices": single("MaxPool", IMAGE.round(), outputs=2, kernel_shape=[3, 2],
                               strides=[2, 1], pads=[1, 0, 1, 1], storage_order=1),
    "max-pool-tiles": single("MaxPool", IMAGE.round(), outputs=2, kernel_shape=[2, 3],
                             strides=[2, 3]),
    "group-norm": single("GroupNormalization", IMAGE, *CHANNELS[:2], num_groups=2),
    "global-lp-pool": single("GlobalLpPool", IMAGE, p=3),
    "layer-norm-statistics": single("LayerNormalization", CUBE, random(3, 4), outputs=3, axis=1),
    "suppression-at-run-time": single("NonMaxSuppression", BOXES, random(2, 3, 12), ints(3),
                                      floats(0.2), floats(-0.5), fed=5, center_point_box=1),
    "suppression-negative-widths": single("NonMaxSuppression", random(1, 9, 4), random(1, 2, 9),
                                          ints(20), floats(0.1), fed=3, center_point_box=1),
    "expand-at-run-time": single("Expand", random(3, 1), ints(2, 1, 4), fed=2),
    "space-to-depth": single("SpaceToDepth", random(1, 3, 4, 6), blocksize=2),
    "pad-reflect-and-crop": single("Pad", CUBE, ints(0, 2, -1, 0, 1, 2), mode="reflect"),
    "slice-backward": single("Slice", CUBE, ints(-1, 9), ints(-(2**63), 0), ints(1, 2),
                             ints(-1, -2)),
    "einsum": single("Einsum", random(2, 3, 3, 4), random(1, 4, 5), random(5), fed=3,
                     equation="...iij,...jk,k->i..."),
    "det": single("Det", random(3, 5, 5)),
    "unique-rows": single("Unique", random(9, 2).round(), outputs=4, axis=0, sorted=0),
    "roi-align-adaptive": single("RoiAlign", IMAGE, ROIS, ints(0, 0, 0), fed=3, output_height=2,
                                 output_width=3),
    "max-roi-pool": single("MaxRoiPool", IMAGE, np.pad(ROIS, [(0, 0), (1, 0)]), fed=2,
                           pooled_shape=[2, 3]),
    "grid-sample-reflect": single("GridSample", IMAGE, random(1, 3, 5, 2) * 2, fed=2,
                                  padding_mode="reflection"),
    "grid-sample-cubic-border": single("GridSample", IMAGE, random(1, 6, 5, 2), fed=2, mode="cubic",
                                       padding_mode="border"),
    "rnn-empty-sequence": single("RNN", random(5, 2, 4), random(1, 3, 4), random(1, 3, 3), None,
                                 np.int32([0, 3]), random(1, 2, 3), outputs=2, hidden_size=3),
    "rnn-activations": recurrent("RNN", 1, directions=2, direction="bidirectional",
                                 activations=["LeakyRelu", "Tanh"], activation_alpha=[0.3]),
    "gru-reverse": recurrent("GRU", 3, direction="reverse", clip=0.7),
    "gru-linear-before-reset": recurrent("GRU", 3, linear_before_reset=1),
    "lstm-peepholes": recurrent("LSTM", 4, random(2, 2, 3, seed=1), random(2, 9), directions=2,
                                direction="bidirectional"),
    "lstm-coupled": recurrent("LSTM", 4, input_forget=1, clip=1.0),
    "long-dft": single("DFT", random(1, 2048, 1), onesided=1),
}
AS_REFERENCE = {
    "resize-antialias": resize(floats(1, 1, 0.4, 0.6), mode="linear", antialias=1),
    "pad-wrap-axes": single("Pad", CUBE, ints(5, 1), None, ints(-1), mode="wrap"),
    "is-inf-flags": single("IsInf", SPECIAL, detect_negative=0),
    "relu-nan": single("Relu", SPECIAL),
    "max-nan": single("Max", SPECIAL, SPECIAL[::-1], fed=2),
    "dynamic-quantize-zeros": single("DynamicQuantizeLinear", np.zeros(5, np.float32), outputs=3),
    "sum-of-nothing": single("ReduceSum", EMPTY, ints(1)),
    "max-of-nothing": single("ReduceMax", EMPTY, ints(1)),
    "no-axes-is-no-op": single("ReduceSumSquare", CUBE, ints(), noop_with_empty_axes=1),
    "batch-norm-training": single("BatchNormalization", IMAGE, *CHANNELS, outputs=3,
                                  training_mode=1),
    "dropout-mask": single("Dropout", CUBE, np.float32(0), True, outputs=2),
    "conv-integer": single("ConvInteger", BYTES, FILTERS, np.uint8(120), group=2, pads=[1] * 4),
    "qlinear-conv": single("QLinearConv", BYTES, np.float32(0.02), np.uint8(120), FILTERS,
                           random(6) ** 2 / 50, np.zeros(6, np.int8), np.float32(0.3),
                           np.uint8(100), random(6, dtype=np.int32), group=2),
    "quantize-blocks": single("QuantizeLinear", random(2, 5) * 40, random(2, 3) ** 2,
                              random(2, 3, dtype=np.int8), block_size=2),
    "attention-grouped-causal": single("Attention", random(2, 4, 3, 8), random(2, 2, 3, 8),
                                       random(2, 2, 3, 5), random(3, 3) > 0, fed=4, opset=23,
                                       is_causal=1),
}
# fmt: on


@pytest.mark.parametrize("name", AS_ONNX_RUNTIME)
def test_agrees_with_onnx_runtime(name):
    check(*AS_ONNX_RUNTIME[name], reference=onnx_runtime)


@pytest.mark.parametrize("name", AS_REFERENCE)
def test_agrees_with_the_reference(name):
    check(*AS_REFERENCE[name], reference=onnx_reference)


@pytest.mark.parametrize("saturate", [0, 1])
def test_narrow_floats_round_every_float16_as_ml_dtypes_does(saturate):
    names = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"]
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)].astype(np.float32)
    nodes, expected = [], []
    for name in names:
        code = getattr(TensorProto, name)
        nodes += [node("Cast", "x", f"as_{name}", to=code, saturate=saturate)]
        nodes += [node("Cast", f"as_{name}", name, to=TensorProto.FLOAT)]
        dtype = helper.tensor_dtype_to_np_dtype(code)
        limit = float(ml_dtypes.finfo(dtype).max) if saturate else np.inf
        expected.append(x.clip(-limit, limit).astype(dtype).astype(np.float32))
    proto = model(nodes, {"x": x}, " ".join(names), opset=23)
    check(proto, {"x": x}, reference=lambda *_: expected, tolerance=0)


def test_log_softmax_keeps_tiny_log_probabilities():
    check(*single("LogSoftmax", floats(0, -18, -18), axis=0))
    nodes = [node("LogSoftmax", "x", "all"), node("Gather", "all first")]
    proto = model(nodes, {"x": floats(0, 0)}, constants={"first": ints(0)})
    check(proto, {"x": floats(0, -20)}, reference=lambda *_: [floats(-np.exp(-20))])


def test_attention_in_opset_23_broadcasts_a_mask_over_the_keys():
    operands = [random(1, 2, 4, 8, seed=seed) for seed in range(3)]
    mask = np.array([[True], [False], [True], [True]])
    whole = single("Attention", *operands, mask.repeat(4, axis=1), fed=4, opset=23)
    narrow = single("Attention", *operands, mask, fed=4, opset=23)
    check(*narrow, reference=lambda *_: onnx_reference(*whole))


def test_group_norm_in_opset_18_has_a_scale_for_each_group():
    groups = IMAGE.reshape(2, -1)
    unit = (groups - groups.mean(1, keepdims=True)) / groups.std(1, keepdims=True)
    expected = (unit * [[2], [3]] + [[0], [1]]).astype(np.float32).reshape(IMAGE.shape)
    case = single("GroupNormalization", IMAGE, floats(2, 3), floats(0, 1), opset=18, num_groups=2)
    check(*case, reference=lambda *_: [expected])


def test_an_exported_group_norm_does_not_reshape_the_image():
    nodes = [
        node("Reshape", "x grouped", "a"),
        node("InstanceNormalization", "a ones zeros", "b"),
        node("Reshape", "b shape"),
    ]
    weights = {"grouped": ints(0, 2, -1), "shape": ints(*IMAGE.shape)}
    weights |= {"ones": floats(1, 1), "zeros": floats(0, 0)}
    proto = model(nodes, {"x": IMAGE}, constants=weights)
    assert import_onnx(proto, Options()).graph.outputs[0].producer.op == "multiply"
    check(proto, {"x": IMAGE}, reference=onnx_runtime)


def test_unpooling_by_a_pools_own_indices_needs_no_scatter():
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [
        node("MaxPool", "x", "peaks indices", **window),
        node("Neg", "peaks", "values"),
        node("MaxUnpool", "values indices shape", **window),
    ]
    proto = model(nodes, {"x": IMAGE}, constants={"shape": ints(*IMAGE.shape)})
    assert "unpool" in {item.op for item in import_onnx(proto, Options()).graph.nodes}
    check(proto, {"x": IMAGE}, reference=onnx_runtime)


@pytest.mark.parametrize(
    ("case", "primitive"),
    [
        (single("Clip", CUBE, np.float32(0), np.float32(6)), "clamp"),
        (single("HardSwish", CUBE), "hardswish"),
        (single("Gelu", CUBE), "gelu"),
        (single("Attention", IMAGE, IMAGE, IMAGE, fed=3, opset=23), "attention"),
        (resize(floats(1, 1, 2, 2), mode="linear"), "resize_bilinear"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_operators_that_have_their_own_kernels_are_not_broken_up(case, primitive):
    nodes = import_onnx(case[0], Options()).graph.nodes
    assert [item.op for item in nodes if item.op != "transpose"] == [primitive]
