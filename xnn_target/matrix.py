"""Rules for matrix products and attention."""

import numpy as np

from xnnc.core.errors import Unsupported
from xnnc.ir.graph import DType, Tensor, constant
from xnnc.ir.ops.quantized import QuantizedWeights
from xnnc.xnn_target.calls import UNBOUNDED, binary, broadcast_shape, define, fixed, reshape

# With fewer output channels than the widest GEMM tile (AVX-512's), fully connected layers and
# deconvolutions switch to an SSE kernel that turns NaN into -infinity.
GEMM_TILE_WIDTH = 32

_LARGEST_ZERO_MASK = 2**18


def bias_or_zeros(bias: Tensor | None, weights: Tensor) -> Tensor:
    """Return the bias for `weights` [O, ...]."""
    return constant(np.zeros(len(weights.array), weights.dtype)) if bias is None else bias


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    if QuantizedWeights.of(b):
        raise Unsupported("XNNPACK would expand the integer weights on every run")
    shape = (*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    packable = b.is_constant and (bias is None or bias.is_constant)
    if packable and b.rank == 2 and b.shape[1] >= GEMM_TILE_WIDTH:
        weights = constant(b.array.T)
        operands = [a, weights, bias_or_zeros(bias, weights)]
        return define("fully_connected", operands, shape, bounds=UNBOUNDED)
    product = define("batch_matrix_multiply", [a, b], shape)
    return product if bias is None else binary("add", product, bias)


def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *, scale: float
) -> Tensor:
    # The operator compares its inputs with the shape that its output was defined with.
    for operand in (query, key, value):
        fixed(operand.shape, "the shapes of attention")
    if query.rank < 3 or not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        raise Unsupported(f"{query}, {key} and {value} need the same axes of batches and heads")
    scales = constant(np.full(int(query.shape[-1]), scale, query.dtype))
    mask = _whole_mask(mask, int(query.shape[-2]), int(key.shape[-2]), query.dtype)
    return define(
        "scaled_dot_product_attention",
        [query, key, value, scales, mask],
        (*query.shape[:-1], value.shape[-1]),
        cap_type="xnn_attention_logits_cap_type_none",
        cap_params=None,
    )


def _whole_mask(mask: Tensor | None, queries: int, keys: int, dtype: DType) -> Tensor:
    """Return the one [queries, keys] mask that XNNPACK adds to every head."""
    if mask is None:
        if queries * keys > _LARGEST_ZERO_MASK:
            raise Unsupported(f"XNNPACK would need a mask of {queries} x {keys} zeros")
        return constant(np.zeros((queries, keys), dtype))
    if any(dim != 1 for dim in mask.shape[:-2]) or not (
        mask.shape[-2] in (1, queries) and mask.shape[-1] in (1, keys)
    ):
        raise Unsupported(f"the mask {mask} is not one matrix for all batches and heads")
    mask = reshape(mask, shape=mask.shape[-2:])
    for shape in ((queries, 1), (1, keys)):
        if broadcast_shape(mask.shape, shape) != mask.shape:
            mask = binary("add", mask, constant(np.zeros(shape, dtype)))
    return mask
