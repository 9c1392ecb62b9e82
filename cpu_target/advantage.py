"""Where a generated kernel is faster than XNNPACK, which is what `--backend auto` goes by."""

from xnnc.core.machine import Machine
from xnnc.ir.graph import Node
from xnnc.ir.ops.quantized import BYTES, NIBBLES

# XNNPACK picks its kernels at load. Under this width, the CPU is likely to have wider ones.
_NARROWEST_VECTOR_BYTES = 32


def advantage(node: Node, machine: Machine) -> str | None:
    """Say why `node` is better generated, or return None to leave it to XNNPACK."""
    if machine.vector_bytes < _NARROWEST_VECTOR_BYTES:
        return None
    inner = [part for body in node.bodies for part in body.walk()]
    dtypes = {tensor.dtype for part in (node, *inner) for tensor in (*part.inputs, *part.outputs)}
    # Generated kernels multiply 4-bit weights in float32, and 8-bit ones as 16-bit pairs.
    has_integer_input = any(part.op == "dequantize" for part in inner) or node.op != "hybrid"
    if has_integer_input and node.op == "hybrid" and dtypes & NIBBLES:
        return None
    if has_integer_input and machine.multiplies_bytes and dtypes & BYTES:
        return None
    return "a generated kernel is faster: it fits this shape, and fuses with its neighbours"
