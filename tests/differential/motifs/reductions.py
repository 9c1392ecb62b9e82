"""Operators that work along axes."""

from tests.differential.builder import FLOATS, smallest

_FLOATS_AND_INTEGERS = (*FLOATS, "int32", "int64")
_RANKS = range(1, 7)


def reduce(g):
    kind = g.choice(["L1", "Max", "Max", "Min", "Prod", "Sum", "Sum", "SumSquare"])
    x = g.pick(_FLOATS_AND_INTEGERS, _RANKS, empty=kind not in ("Max", "Min"))
    if x.dtype in FLOATS and not x.is_empty and g.chance(0.4):
        kind = g.choice(["L2", "LogSum", "LogSumExp", "Mean", "Mean", "Mean"])
    if kind == "LogSum":
        x = g.add("Abs", x)
    axes, noop = g.maybe(g.axes(x.rank), 0.85), g.maybe(1, 0.1)
    g.add(f"Reduce{kind}", x, axes=axes, keepdims=g.flag(), noop_with_empty_axes=noop)


def softmax(g):
    x = g.pick(FLOATS, _RANKS)
    if x.dtype == "float32" and g.chance(0.1):
        x = g.add("Add", x, 90.0)  # Overflows exp unless the maximum is taken off first.
    op = g.choice(["Hardmax", "LogSoftmax", "Softmax", "Softmax", "Softmax"])
    g.add(op, x, axis=g.maybe(g.axis(x), 0.8 if x.rank > 1 else 1))


def lp_normalize(g):
    x = g.pick(FLOATS, _RANKS, empty=False)
    g.add("LpNormalization", x, axis=g.maybe(g.axis(x)), p=g.choice([None, 1, 2]))


def arg_extreme(g):
    x = g.pick(_FLOATS_AND_INTEGERS, _RANKS, empty=False)
    op = g.choice(["ArgMax", "ArgMin"])
    g.add(op, x, axis=g.maybe(g.axis(x), 0.8), keepdims=g.flag(), select_last_index=g.flag())


def top_k(g):
    x = g.pick(_FLOATS_AND_INTEGERS, _RANKS, empty=False)
    axis = g.axis(x)
    k = g.randint(1, smallest(x.shape[axis]))
    g.add("TopK", x, k=k, K=[k], axis=axis, largest=g.flag(), outputs=2)


def cumulative_sum(g):
    x = g.pick(_FLOATS_AND_INTEGERS, _RANKS)
    g.add("CumSum", x, g.axis(x), exclusive=g.flag(), reverse=g.flag())


MOTIFS = {reduce: 8, softmax: 4, lp_normalize: 1, arg_extreme: 2, top_k: 2, cumulative_sum: 2}
