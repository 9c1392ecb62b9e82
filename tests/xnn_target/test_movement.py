import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.batches import case, sprinkled
from tests.support.checks import ints, model, node, onnx_runtime, random
from tests.xnn_target.cases import check_cases, on_xnnpack, seeded

shapes = st.lists(st.sampled_from([2, 3, 1, 5, 9]), min_size=2, max_size=6)


@st.composite
def moves(draw):
    """Return a transpose, a slice, a pad and a concatenation of one random shape."""
    x = sprinkled(*draw(shapes))
    axis = draw(st.integers(0, x.ndim - 1))
    starts = [draw(st.integers(0, length - 1)) for length in x.shape]
    ends = [draw(st.integers(start + 1, n)) for start, n in zip(starts, x.shape, strict=True)]
    pads = draw(st.lists(st.integers(0, 2), min_size=2 * x.ndim, max_size=2 * x.ndim))
    parts = [np.repeat(x + i, 1 + i % 2, axis) for i in range(draw(st.integers(2, 7)))]
    return [
        case("Transpose", x, perm=draw(st.permutations(range(x.ndim)))),
        case("Slice", x, ints(*starts), ints(*ends)),
        case("Pad", x, ints(*pads), np.float32(draw(st.sampled_from([0, 1.5, np.nan])))),
        case("Concat", *parts, fed=len(parts), axis=axis),
    ]


@seeded
@given(st.lists(moves(), min_size=8, max_size=8))
def test_random_moves(groups):
    check_cases([item for group in groups for item in group], tolerance=0)


def test_concatenation_of_many_and_of_constants():
    many = [random(2, 1 + index % 3, seed=index) for index in range(26)]
    check_cases([case("Concat", *many, fed=26, axis=1), case("Concat", *many[:6], axis=1)])


def test_split():
    feed = {"x": random(2, 12, 5)}
    nodes = [node("Split", "x", "a b c", axis=1, num_outputs=3)]
    on_xnnpack(model(nodes, feed, "a b c"), feed)


def test_reshapes_inside_a_region():
    nodes = [
        node("Abs", "x", "a"),
        node("Reshape", "a matrix", "b"),
        node("Softmax", "b", "c"),
        node("ReduceSum", "c", "scalar", keepdims=0),
        node("Mul", "scalar x"),
    ]
    feed = {"x": random(2, 3, 4)}
    on_xnnpack(model(nodes, feed, "y c", {"matrix": ints(4, 6)}), feed)


def test_depth_to_space_and_back():
    cases = [
        case("DepthToSpace", random(2, 18, 3, 4), blocksize=3, mode="DCR"),
        case("DepthToSpace", random(1, 8, 3, 4), blocksize=2, mode="CRD"),
        case("SpaceToDepth", random(2, 3, 4, 6), blocksize=2),
    ]
    check_cases(cases, reference=onnx_runtime, tolerance=0)
