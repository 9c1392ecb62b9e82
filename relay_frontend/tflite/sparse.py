"""Expands sparse weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from xnnc.ir.graph import Array
from xnnc.ir.limits import count_computed


def densify(values: Array, shape: Sequence[int], sparsity: Any) -> Array:
    """Return the dense array, or raise `ValueError` or `IndexError`.

    The format is a tree with a level for each axis, in `traversalOrder`. Axes past the rank run
    within a block. A level is dense, or lists the children of each node as CSR does.
    """
    count_computed(math.prod(shape) * (values.itemsize + 8))  # With an offset for each element.
    rank, order = len(shape), list(sparsity.traversalOrder)
    blocked = [] if sparsity.blockMap is None else list(sparsity.blockMap)
    levels = dict(zip(order, sparsity.dimMetadata, strict=True))
    lengths = [*shape, *(levels[rank + at].denseSize for at in range(len(blocked)))]
    strides = [math.prod(shape[axis + 1 :]) for axis in (*range(rank), *blocked)]
    for axis, size in zip(blocked, lengths[rank:], strict=True):
        if size < 1 or lengths[axis] % size:
            raise ValueError(f"blocks of {size} do not divide its shape {list(shape)}")
        lengths[axis] //= size
        strides[axis] *= size

    offsets = np.zeros(1, np.int64)
    for axis, level in levels.items():
        if level.format == schema.DimensionType.DENSE:
            offsets = np.add.outer(offsets, np.arange(lengths[axis]) * strides[axis]).ravel()
            continue
        counts = np.diff(level.arraySegments.values.astype(np.int64))
        indices = level.arrayIndices.values.astype(np.int64)
        if counts.sum() != indices.size or not ((indices >= 0) & (indices < lengths[axis])).all():
            raise ValueError("its sparse indices do not fit its shape")
        offsets = np.repeat(offsets, counts) + indices * strides[axis]
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[offsets] = values[: offsets.size]
    return dense.reshape(shape)
