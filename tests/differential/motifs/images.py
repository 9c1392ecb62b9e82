"""Operators over [batch, channels, *space], alone and in the blocks that CNNs are made of."""

import math

import numpy as np

from tests.differential.builder import FLOAT32, FLOATS, is_static, require, smallest
from tests.differential.motifs.elementwise import activate


def image(g, ranks=(3, 4, 5), dtypes=FLOAT32):
    def shape(rank):
        widest = {3: 70, 4: 30, 5: 9}[rank]
        space = [g.dynamic(lambda: g.randint(1, widest)) for _ in range(rank - 2)]
        return [g.dynamic(lambda: g.choice([1, 1, 1, 2, 3])), g.channels(), *space]

    x = g.pick(dtypes, (4,) if g.chance(0.5) else ranks, shape, empty=False)
    require(is_static(x.shape[1]))
    return x


def _window(g, x, dilated=True, transposed=False):
    """Return the attributes of a sliding window that fits `x`."""
    space = x.shape[2:]
    kernel = [g.choice([1, 2, 3, 3] + [4, 5, 7] * (len(space) < 3)) for _ in space]
    if g.chance(0.5):
        kernel = kernel[:1] * len(space)
    strides = g.maybe([g.choice([1, 2, 2, 3]) for _ in space])
    dilations = g.maybe([g.randint(1, 3) for _ in space], 0.25 * dilated)
    window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    pads = [0] * len(space) * 2
    if g.chance(0.2) and not dilations:
        window["auto_pad"] = g.choice(["SAME_LOWER", "SAME_UPPER", "VALID"])
        # Where a stride skips elements the padding would be negative, and ONNX does not say how.
        require(not strides or all(np.less_equal(strides, kernel)))
    elif g.chance(0.7):
        pads = window["pads"] = [g.choice([k // 2, g.randrange(k)]) for k in kernel * 2]
    if not transposed and not window.get("auto_pad", "").startswith("SAME"):
        reach = (np.array(kernel) - 1) * (dilations or 1) + 1
        padded = np.reshape(pads, (2, -1)).sum(0) + [smallest(dim) for dim in space]
        require(all(reach <= padded))
    return window


def _groups(g, channels):
    """Return the group count, and the output channels of each group."""
    divisors = [d for d in range(1, channels + 1) if channels % d == 0]
    group = g.choice([1, 1, channels, g.choice(divisors)])
    return group, g.channels() if group == 1 else g.choice([1, 1, 2, 3, channels // group])


def _convolve(g, x, filters, group=1, **window):
    shape = [filters, x.shape[1] // group, *window["kernel_shape"]]
    weight = g.weight(shape, x.dtype, as_input=0.04, scale=math.prod(shape[1:]) ** -0.5)
    bias = g.weight([filters], x.dtype, as_input=0.04) if g.chance(0.7) else None
    window["kernel_shape"] = g.maybe(window["kernel_shape"], 0.8)
    return g.add("Conv", x, weight, bias, group=group, **window)


def _same(g, x, filters, kernel, stride=1, group=1):
    space = x.rank - 2
    window = {"kernel_shape": [kernel] * space, "strides": [stride] * space}
    return _convolve(g, x, filters, group, pads=[kernel // 2] * space * 2, **window)


def _batch_norm(g, x):
    scale, bias, mean = (g.weight([x.shape[1]], x.dtype, as_input=0.03) for _ in range(3))
    variance = g.weight([x.shape[1]], x.dtype, as_input=0.03, between=(0.5, 2))
    return g.add("BatchNormalization", x, scale, bias, mean, variance, epsilon=g.maybe(0.01))


def _finish(g, y):
    """Add some of what follows a convolution, and may be fused into it."""
    if g.chance(0.3):
        y = _batch_norm(g, y)
    if g.chance(0.15):
        per_channel = g.weight([y.shape[1]] + [1] * (y.rank - 2), y.dtype)
        y = g.add(g.choice(["Add", "Mul", "Sub"]), *g.sample([y, per_channel], 2))
    if g.chance(0.2):
        y = g.add("Add", *g.sample([y, g.like(y)], 2))
    return activate(g, y) if g.chance(0.5) else y


def convolution(g):
    x = image(g, dtypes=FLOAT32 * 20 + ("float16",))
    if g.chance(0.1):
        borders = [[0, 0, *(g.randint(0, 2) for _ in x.shape[2:])] for _ in range(2)]
        value = g.maybe(1.0, 0.2)
        x = g.add("Pad", x, pads=borders[0] + borders[1], value=value, constant_value=value)
    group, filters = _groups(g, x.shape[1])
    _finish(g, _convolve(g, x, group * filters, group, **_window(g, x)))


def transposed_convolution(g):
    x = image(g)
    group, filters = _groups(g, x.shape[1])
    window = _window(g, x, transposed=True)
    if window["strides"] and "auto_pad" not in window:
        window["output_padding"] = g.maybe([g.randrange(stride) for stride in window["strides"]])
    shape = [x.shape[1], filters, *window["kernel_shape"]]
    weight = g.weight(shape, scale=(x.shape[1] // group) ** -0.5)
    bias = g.weight([group * filters]) if g.chance(0.6) else None
    y = g.add("ConvTranspose", x, weight, bias, group=group, **window)
    require(not y.is_empty)
    if g.opset >= 11 and all(map(is_static, y.shape[2:])) and g.chance(0.2):
        window |= {"pads": None, "output_shape": y.shape[2:]}  # The padding must be worked out.
        y = g.add("ConvTranspose", x, weight, bias, group=group, **window)
    _finish(g, y)


def wide_convolution(g):
    """A 3x3 convolution large enough for Winograd to pay, with ragged tiles and any padding."""
    require(not g.operands)
    space = [g.dynamic(lambda: g.randint(8, 30)) for _ in range(2)]
    x = g.input([g.randint(1, 2), g.randint(32, 100), *space])
    g.operands.append(x)
    pads = g.choice([[1] * 4, [g.randint(0, 2) for _ in range(4)]])
    _finish(g, _convolve(g, x, g.randint(32, 100), kernel_shape=[3, 3], pads=pads))


def residual_block(g):
    x = image(g, [4])
    y = _finish(g, _same(g, x, g.choice([32, 48, 64, g.channels()]), 3))
    y = _same(g, y, x.shape[1], g.choice([1, 3, 3]))
    activate(g, g.add("Add", *g.sample([x, y], 2)))


def inverted_bottleneck(g):
    x, wide = image(g, [4]), g.choice([48, 72, 96, g.channels()])
    y = activate(g, _same(g, x, wide, 1))
    y = activate(g, _same(g, y, wide, g.choice([3, 3, 5, 7]), g.choice([1, 1, 2]), group=wide))
    if g.chance(0.3):
        y = _excite(g, y)
    y = _same(g, y, g.choice([x.shape[1], g.channels()]), 1)
    if y.shape == x.shape:
        g.add("Add", x, y)


def _excite(g, x):
    if g.chance(0.5):
        pooled = g.add("GlobalAveragePool", x)
    else:
        pooled = g.add("ReduceMean", x, axes=[g.spell(a, x.rank) for a in range(2, x.rank)])
    gate = _same(g, g.add("Relu", _same(g, pooled, g.size(), 1)), x.shape[1], 1)
    return g.add("Mul", *g.sample([x, g.add(g.choice(["HardSigmoid", "Sigmoid"]), gate)], 2))


def squeeze_and_excite(g):
    _excite(g, image(g))


def branches(g):
    x = image(g)
    arms = [_same(g, x, g.channels(), g.choice([1, 3])) for _ in range(g.randint(1, 3))]
    _finish(g, g.add("Concat", *arms, *[x] * g.chance(0.5), axis=1))


def pool(g):
    x = image(g)
    op = g.choice(["AveragePool", "AveragePool", "LpPool", "MaxPool", "MaxPool"])
    window = _window(g, x, dilated=g.opset >= {"AveragePool": 19, "LpPool": 18, "MaxPool": 10}[op])
    if "auto_pad" not in window:
        window["ceil_mode"] = g.flag()
    if op == "AveragePool":
        window["count_include_pad"] = g.flag()
    elif op == "LpPool":
        window["p"] = g.maybe(g.randint(1, 3))
    elif g.chance(0.15):
        window |= {"outputs": 2, "storage_order": g.flag()}
    g.add(op, x, **window)


def global_pool(g):
    y = g.add(g.choice(["GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"]), image(g))
    if g.chance(0.4):
        g.add("Flatten", y)


def normalize(g):
    x = image(g, dtypes=FLOATS)
    channels = x.shape[1]
    affine = [g.weight([channels], x.dtype) for _ in range(2)]
    match g.randrange(5):
        case 0:
            g.add("InstanceNormalization", x, *affine, epsilon=g.maybe(0.01))
        case 1:
            require(g.opset >= 21)  # The earlier form is withdrawn.
            g.add("GroupNormalization", x, *affine, num_groups=_groups(g, channels)[0])
        case 2:
            g.add("LRN", x, size=g.choice([1, 3, 5]), alpha=g.maybe(0.5), beta=g.maybe(0.6))
        case _:
            _batch_norm(g, x)


def resize(g):
    x = image(g)
    mode = g.choice(["nearest", "nearest", "linear", "linear", "cubic"][: 5 if g.opset > 10 else 4])
    # Exact in binary, so that no coordinate lands a rounding error away from a pixel's edge.
    factors = [2, 2, 2, 4, 1] + [0.5, 0.25] * (g.opset >= 10)
    if mode != "nearest":
        factors += [3, 1.5, 1.7] + [0.6, 0.75] * (g.opset >= 10)
    scales = [1.0, 1.0, *(float(g.choice(factors)) for _ in x.shape[2:])]
    if g.opset < 10:
        require(all(scale.is_integer() for scale in scales))
        g.add("Upsample", x, mode=mode, scales=np.float32(scales) if g.opset == 9 else scales)
        return
    nothing = np.float32([]) if g.opset < 13 else None
    if g.opset > 10 and all(map(is_static, x.shape)) and g.chance(0.4):
        sizes = [max(1, int(dim * scale)) for dim, scale in zip(x.shape, scales, strict=True)]
        target = {"scales": nothing, "sizes": sizes}
    else:
        target = {"scales": np.float32(scales)}
    transforms = [None, "align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"]
    roundings = [None, "ceil", "floor", "round_prefer_ceil"]
    y = g.add(
        "Resize",
        x,
        roi=nothing,
        mode=mode,
        coordinate_transformation_mode=g.choice(transforms),
        nearest_mode=g.choice(roundings) if mode == "nearest" else None,
        cubic_coeff_a=g.maybe(-0.5) if mode == "cubic" else None,
        exclude_outside=g.flag() if mode == "cubic" else None,
        antialias=g.maybe(1, 0.15) if mode != "nearest" else None,
        **target,
    )
    require(not y.is_empty)


def shuffle_pixels(g):
    x, block = image(g, [4]), g.choice([2, 2, 3])
    if all(np.all(np.mod(dim, block) == 0) for dim in x.shape[2:]):
        g.add("SpaceToDepth", x, blocksize=block)
        return
    if x.shape[1] % block**2:
        x = _same(g, x, g.size() * block**2, 1)
    g.add("DepthToSpace", x, blocksize=block, mode=g.choice([None, "CRD", "DCR"]))


def shuffle_channels(g):
    x = image(g, [4])
    require(all(map(is_static, x.shape[1:])))
    grouped = g.add("Reshape", x, [0, _groups(g, x.shape[1])[0], -1, *x.shape[2:]])
    g.add("Reshape", g.add("Transpose", grouped, perm=[0, 2, 1, 3, 4]), [0, -1, *x.shape[2:]])


def sample_grid(g):
    x = image(g, [4])
    g.add(
        "GridSample",
        x,
        g.weight([x.shape[0], g.size(), g.size(), 2], as_input=0.7, between=(-1.3, 1.3)),
        align_corners=g.flag(),
        padding_mode=g.choice([None, "border", "reflection"]),
    )


MOTIFS = {
    convolution: 12,
    transposed_convolution: 3,
    wide_convolution: 6,
    residual_block: 3,
    inverted_bottleneck: 3,
    squeeze_and_excite: 1,
    branches: 2,
    pool: 8,
    global_pool: 2,
    normalize: 3,
    resize: 4,
    shuffle_pixels: 2,
    shuffle_channels: 1,
    sample_grid: 1,
}
