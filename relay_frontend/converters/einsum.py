"""Einstein sums, as transposes and matrix products."""

from collections import Counter
from collections.abc import Sequence

from xnnc.core.errors import Unsupported
from xnnc.ir import dims, ops
from xnnc.ir.graph import Tensor
from xnnc.relay_frontend.arguments import Table


def _labels(term: str, rank: int) -> list[str]:
    """Name each axis. Those under an ellipsis are numbered from the right, as they broadcast."""
    head, ellipsis, tail = term.partition("...")
    hidden = rank - len(head + tail)
    if not all(map(str.isalpha, head + tail)) or hidden < 0 or (hidden and not ellipsis):
        raise Unsupported(f"the term {term!r} does not fit an operand of rank {rank}")
    return [*head, *map(str, range(-hidden, 0)), *tail]


def _diagonals(x: Tensor, labels: list[str]) -> tuple[Tensor, list[str]]:
    """Take the diagonal of every two axes that have one label."""
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            first = labels.index(label)
            second = labels.index(label, first + 1)
            others = [axis for axis in range(x.rank) if axis not in (first, second)]
            n = ops.same_dim(x.shape[first], x.shape[second], "the lengths of a repeated label")
            x = ops.transpose(x, [*others, first, second])
            x = ops.narrow(ops.view(x, (*x.shape[:-2], n * n)), -1, 0, n, n + 1)
            labels = [*(labels[axis] for axis in others), label]
    return x, labels


def _keep(x: Tensor, labels: list[str], *groups: Sequence[str]) -> Tensor:
    """Sum over the axes in no group, and merge each group into one axis."""
    order = [labels.index(label) for group in groups for label in group]
    summed = [axis for axis in range(x.rank) if axis not in order]
    shape = [dims.product(x.shape[labels.index(label)] for label in group) for group in groups]
    return ops.view(ops.transpose(ops.reduce(x, kind="sum", axes=summed), order + summed), shape)


def _contract(
    a: Tensor, left: list[str], b: Tensor, right: list[str], needed: set[str]
) -> tuple[Tensor, list[str]]:
    """Multiply two operands as matrices, keeping the `needed` labels."""
    a_lengths, b_lengths = (
        dict(zip(left, a.shape, strict=True)),
        dict(zip(right, b.shape, strict=True)),
    )
    shared = [label for label in left if label in right]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows = [label for label in left if label in needed and label not in shared]
    columns = [label for label in right if label in needed and label not in shared]
    both = {name: ops.broadcast_shapes((a_lengths[name],), (b_lengths[name],))[0] for name in inner}
    a = ops.stretch(a, (a_lengths | both).values())
    b = ops.stretch(b, (b_lengths | both).values())
    singles = [[label] for label in batch]
    product = ops.matmul(
        _keep(a, left, *singles, rows, inner), _keep(b, right, *singles, inner, columns)
    )
    shape = [*product.shape[:-2], *(a_lengths[r] for r in rows), *(b_lengths[c] for c in columns)]
    return ops.view(product, shape), batch + rows + columns


def einsum(*inputs: Tensor, equation: str) -> Tensor:
    terms, arrow, output = equation.replace(" ", "").partition("->")
    if len(terms.split(",")) != len(inputs):
        raise Unsupported(f"the equation {equation!r} does not have {len(inputs)} terms")
    labelled = [_labels(term, x.rank) for term, x in zip(terms.split(","), inputs, strict=True)]
    counts = Counter(label for labels in labelled for label in labels)
    if not arrow:
        output = "..." + "".join(sorted(k for k, n in counts.items() if n == 1 and k.isalpha()))
    hidden = sum(not label.isalpha() for label in counts) if "..." in output else 0
    wanted = _labels(output, len(output.replace("...", "")) + hidden)
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(counts):
        raise Unsupported(f"the output of {equation!r} repeats a label, or has a new one")
    (result, labels), *rest = map(_diagonals, inputs, labelled)
    for index, operand in enumerate(rest):
        needed = set(wanted).union(*(later for _, later in rest[index + 1 :]))
        result, labels = _contract(result, labels, *operand, needed)
    return _keep(result, labels, *([label] for label in wanted))


CONVERTERS: Table = {"Einsum": einsum}
