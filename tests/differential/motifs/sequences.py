"""Matrix products, and the blocks of transformers and recurrent networks as they are exported."""

import math

from tests.differential.builder import FLOAT32, FLOATS, is_static, require, smallest
from tests.differential.motifs.elementwise import activate


def _features(g, ranks=(2, 3, 4), dtypes=FLOAT32):
    def shape(rank):
        batch = [g.dynamic(lambda: g.randint(1, 3)) for _ in range(rank - 2)]
        return [*batch, g.dynamic(g.choice([g.size, g.channels])), g.channels()]

    x = g.pick(dtypes, ranks, shape, empty=False)
    require(is_static(x.shape[-1]))
    return x


def _matrix(g, shape, depth, dtype, as_input=0.3):
    return g.weight(shape, dtype, as_input, scale=max(smallest(depth), 1) ** -0.5)


def _linear(g, x, width, bias=0.7):
    y = g.add("MatMul", x, _matrix(g, [x.shape[-1], width], x.shape[-1], x.dtype, as_input=0.03))
    return g.add("Add", *g.sample([y, g.weight([width], x.dtype)], 2)) if g.chance(bias) else y


def matmul(g):
    x = g.pick((*FLOATS, "int32", "int64"), range(1, 6))
    batch = [g.randint(1, 3) if dim == 1 else dim for dim in x.shape[:-2]]
    batch = [2] * g.chance(0.1) + g.broadcastable(batch)
    if g.chance(0.7):
        depth = x.shape[-1]
        shape = [depth] if g.chance(0.1) else [*batch, depth, g.channels()]
        g.add("MatMul", x, _matrix(g, shape, depth, x.dtype))
    else:
        depth = x.shape[-2:][0]
        shape = [depth] if g.chance(0.1) else [*batch, g.channels(), depth]
        g.add("MatMul", _matrix(g, shape, depth, x.dtype), x)


def integer_matmul(g):
    x = g.pick(["int8", "uint8"], range(2, 5), empty=False)
    weight = g.weight([x.shape[-1], g.channels()], g.choice(["int8", "uint8"]))
    g.add("MatMulInteger", x, weight, *(g.maybe(g.weight([], v.dtype)) for v in (x, weight)))


def gemm(g):
    x = g.pick(FLOATS, [2], empty=False)
    flip_a, flip_b, width = g.maybe(1, 0.25), g.flag(), g.channels()
    rows, depth = x.shape[::-1] if flip_a else x.shape
    weight = _matrix(g, [width, depth] if flip_b else [depth, width], depth, x.dtype)
    bias = g.maybe(g.weight(g.broadcastable([rows, width]), x.dtype), 0.8)
    scales = {"alpha": g.maybe(g.uniform(-2, 2), 0.3), "beta": g.maybe(g.choice([0.0, 0.7]), 0.3)}
    y = g.add("Gemm", x, weight, bias, transA=flip_a, transB=flip_b, **scales)
    if g.chance(0.4):
        activate(g, y)


def einsum(g):
    x = g.pick(FLOAT32, range(1, 5), empty=False)
    dims = dict(zip("abcd", x.shape, strict=False))
    terms, operands = ["".join(dims)], [x]
    if g.chance(0.8):
        dims["z"] = g.size()
        terms.append("".join(g.sample(list(dims), g.randint(1, len(dims)))))
        operands.append(g.weight([dims[letter] for letter in terms[1]], as_input=0.5))
    letters = sorted(set("".join(terms)))
    result = "".join(g.sample(letters, g.randint(0, len(letters))))
    g.add("Einsum", *operands, equation=f"{','.join(terms)}->{result}")


def _gelu(g, x):
    if g.chance(0.7):
        scaled = g.add("Div", x, math.sqrt(2)) if g.chance(0.5) else g.add("Mul", x, math.sqrt(0.5))
        curve = g.add("Erf", scaled)
    else:
        inner = g.add("Add", x, g.add("Mul", g.add("Pow", x, 3.0), 0.044715))
        curve = g.add("Tanh", g.add("Mul", inner, math.sqrt(2 / math.pi)))
    half = 0.5 if g.chance(0.9) else 0.6  # A near miss, which no pattern may take for GELU.
    first, second, third = x, *g.sample([g.add("Add", curve, 1.0), half], 2)
    return g.add("Mul", g.add("Mul", first, second), third)


def gelu(g):
    _gelu(g, g.pick(FLOAT32))


def feed_forward(g):
    x = _features(g)
    hidden = g.choice([_gelu, activate])(g, _linear(g, x, g.channels()))
    g.add("Add", x, _linear(g, hidden, x.shape[-1]))


def linear(g):
    _linear(g, _features(g), g.channels())


def layer_norm(g):
    x = g.pick(FLOATS, range(1, 6), empty=False)
    axis = g.axis(x) if g.chance(0.3) else -1
    scale, bias = (g.weight(x.shape[axis:], x.dtype) for _ in range(2))
    options = {"axis": axis, "epsilon": g.maybe(0.01)}
    if g.chance(0.3):
        g.add("RMSNormalization", x, scale, **options)
    else:
        g.add("LayerNormalization", x, scale, g.maybe(bias), outputs=g.choice([1, 1, 3]), **options)


def spelled_layer_norm(g):
    x = g.pick(FLOAT32, range(1, 5), empty=False)
    axes = [g.axis(x) if g.chance(0.2) else g.spell(x.rank - 1, x.rank)]
    if g.chance(0.7):
        x = g.add("Sub", x, g.add("ReduceMean", x, axes=axes))
    squares = g.add("Pow", x, 2.0) if g.chance(0.7) else g.add("Mul", x, x)
    variance = g.add("ReduceMean", squares, axes=axes)
    deviation = g.add("Sqrt", g.add("Add", variance, g.choice([1e-5, 1e-12, 0.1])))
    if g.chance(0.7):
        y = g.add("Div", x, deviation)
    else:
        y = g.add("Mul", x, g.add("Reciprocal", deviation))
    for op in ["Mul", "Add"][: g.randint(0, 2)]:
        y = g.add(op, y, g.weight(x.shape[-1:]))


def spelled_attention(g):
    x = _features(g, [3])
    heads, depth = g.randint(1, 4), g.choice([4, 7, 8, 16, 32])

    def project(perm):
        split = g.add("Reshape", _linear(g, x, heads * depth, bias=0.3), [0, 0, heads, depth])
        return g.add("Transpose", split, perm=perm)

    query, key, value = map(project, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
    scores = g.add("Div", g.add("MatMul", query, key), math.sqrt(depth))
    if g.chance(0.5):
        scores = g.add("Add", scores, g.weight(g.broadcastable(scores.shape), as_input=0.7))
    mixed = g.add("MatMul", g.add("Softmax", scores, axis=g.spell(3, 4)), value)
    g.add("Reshape", g.add("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def attention(g):
    query = _features(g, [4])
    batch, heads, length, depth = query.shape
    keys = g.choice([length, g.dynamic(g.size)])
    shared_heads = g.choice([heads, 1])
    key = g.input([batch, shared_heads, keys, depth])
    value = g.input([batch, shared_heads, keys, g.choice([depth, g.size()])])
    mask = g.maybe(g.weight([length, keys], g.choice(["bool", "float32"]), as_input=0.7))
    g.add("Attention", query, key, value, mask, is_causal=g.flag(), scale=g.maybe(0.2))


def embedding(g):
    require(not g.operands)
    words = g.channels()
    ids = g.input(g.shape(2), g.choice(["int32", "int64"]), between=(0, words))
    g.add("Gather", g.weight([words, g.channels()]), ids)


def recurrent(g):
    x = _features(g, [3])
    length, batch, width = x.shape
    op, gates, states = g.choice([("GRU", 3, 1), ("LSTM", 4, 2), ("RNN", 1, 1)])
    direction, hidden = g.choice([None, "bidirectional", "reverse"]), g.size()
    ways = 2 if direction == "bidirectional" else 1
    options = {
        "W": _matrix(g, [ways, gates * hidden, width], width, x.dtype, as_input=0.05),
        "R": _matrix(g, [ways, gates * hidden, hidden], hidden, x.dtype, as_input=0.05),
        "B": g.maybe(g.weight([ways, 2 * gates * hidden])),
        "initial_h": g.maybe(g.input([ways, batch, hidden])),
        "sequence_lens": g.maybe(g.input([batch], "int32", between=(1, smallest(length) + 1)), 0.2),
        "clip": g.maybe(1.5, 0.1),
    }
    if op == "GRU":
        options["linear_before_reset"] = g.flag()
    if op == "LSTM":
        options["initial_c"] = g.maybe(g.input([ways, batch, hidden]))
        options["P"] = g.maybe(g.weight([ways, 3 * hidden], scale=0.3), 0.2)
    outputs = g.randint(1, 1 + states)
    g.add(op, x, hidden_size=hidden, direction=direction, outputs=outputs, **options)


MOTIFS = {
    matmul: 6,
    integer_matmul: 4,
    gemm: 6,
    einsum: 2,
    gelu: 1,
    feed_forward: 2,
    linear: 3,
    layer_norm: 4,
    spelled_layer_norm: 2,
    spelled_attention: 3,
    attention: 6,
    embedding: 8,
    recurrent: 3,
}
