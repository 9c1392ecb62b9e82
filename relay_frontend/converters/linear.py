"""Matrix products, Einstein sums and determinants."""

from collections import Counter
from collections.abc import Sequence

from xnnc.core.errors import Unsupported
from xnnc.ir import dims, ops
from xnnc.ir.dims import Dim
from xnnc.ir.dtypes import FLOAT64, FLOATS
from xnnc.ir.graph import Tensor
from xnnc.relay_frontend.arguments import Table, positions, widen


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.rank == 1:
        return ops.squeeze(matmul(a, ops.unsqueeze(b, 1)), -1)
    if a.rank == 1:
        return ops.squeeze(ops.matmul(ops.unsqueeze(a, 0), b), -2)
    return ops.matmul(a, b)


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    a = ops.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    b = ops.transpose(b, (1, 0) if transB else (0, 1))
    is_bias = c is not None and c.shape in (b.shape[1:], (1, b.shape[1]))
    if is_bias and alpha == beta == 1 and a.rank > 1:
        return ops.matmul(a, b, c)

    def scaled(x: Tensor, factor: float) -> Tensor:
        exact = a.dtype in FLOATS or (alpha.is_integer() and beta.is_integer())
        x = x if exact else ops.cast(x, FLOAT64)
        return x if factor == 1 else x * factor

    result = scaled(matmul(a, b), alpha)
    if c is not None and beta != 0:
        result += ops.broadcast(scaled(c, beta), result.shape)
    return ops.cast(result, a.dtype)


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


def det(x: Tensor) -> Tensor:
    """Eliminate one column in each step, pivoting on its largest element."""
    size = ops.same_dim(x.shape[-1], x.shape[-2], "the sides of the matrix")
    batch = x.shape[:-2]
    start = widen(ops.view(x, (*batch, size, size)))

    def eliminate(step: Dim, matrix: Tensor, product: Tensor) -> tuple[Tensor, Tensor]:
        row = positions(matrix, -2)
        height = ops.where(row >= step, ops.apply("abs", ops.narrow(matrix, -1, step, 1)), -1)
        best = ops.arg_reduce(height, kind="max", axis=-2)
        swapped = ops.where(ops.apply("equal", row, best), step, row)
        source = ops.where(ops.apply("equal", row, step), best, swapped)
        matrix = ops.take_along(matrix, ops.stretch(source, matrix.shape), axis=-2)
        pivot_row = ops.narrow(matrix, -2, step, 1)
        pivot = ops.narrow(pivot_row, -1, step, 1)
        factors = ops.narrow(matrix, -1, step, 1) / ops.where(
            ops.apply("equal", pivot, 0), 1, pivot
        )
        signed = ops.where(ops.apply("equal", best, step), pivot, -pivot)
        return ops.where(row > step, matrix - factors * pivot_row, matrix), product * signed

    _, result = ops.loop(size, [start, ops.full((*batch, 1, 1), 1, start.dtype)], eliminate)
    return ops.cast(ops.view(result, batch), x.dtype)


CONVERTERS: Table = {"Det": det, "Einsum": einsum, "Gemm": gemm, "MatMul": matmul}
