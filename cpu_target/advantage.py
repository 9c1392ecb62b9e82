"""The cost model behind `--backend auto`: is a node faster generated, or in XNNPACK?

Both sides run float products near the core's peak, so what decides is the instruction that each has
for the node's types, and the memory that is touched where a region ends. Costs are in cycles.
"""

from collections.abc import Iterator

from xnnc.core.machine import Machine
from xnnc.cpu_target.pair_products import PAIR_RATE
from xnnc.ir import ops
from xnnc.ir.graph import Node
from xnnc.ir.ops.quantized import BYTES, NIBBLES, WEIGHTED, QuantizedWeights
from xnnc.passes.loops.kernel import typical
from xnnc.passes.rewrite import made_by

_BYTES_PER_CYCLE = 16  # To and from the second-level cache.
_USUAL_VECTOR_BYTES = 32  # XNNPACK picks its kernels at load, so a low `target` does not slow it.
_DECODE_CYCLES = 2  # For a generated kernel to turn one vector of integer weights into floats.
# Multiply-adds in the time of one float32 one.
_XNNPACK_PAIR_RATE, _DOT_PRODUCT_RATE = 1.4, 3.0


def _parts(node: Node) -> Iterator[Node]:
    yield node
    for body in node.bodies:
        yield from body.walk()


def _boundary_cycles(node: Node) -> float:
    """Return the cost of a result that is written and read again, where a kernel would fuse."""
    return 2 * sum(typical(tensor.nbytes) for tensor in node.outputs) / _BYTES_PER_CYCLE


def _product_cycles(node: Node, product: Node, machine: Machine) -> tuple[float, float]:
    """Return the cycles of a generated kernel, and of XNNPACK's."""
    lanes, macs = machine.vector_bytes // 4, typical(ops.count_macs(node))
    generated = library = macs / (2 * lanes)
    weights = QuantizedWeights.of(product.inputs[1])
    if not weights:
        return generated, library
    has_integer_input = made_by(product.inputs[0], "dequantize") is not None
    if has_integer_input:
        library /= _DOT_PRODUCT_RATE if machine.multiplies_bytes else _XNNPACK_PAIR_RATE
    if has_integer_input and weights.values.dtype not in NIBBLES:
        return generated / PAIR_RATE, library
    return generated + _DECODE_CYCLES * weights.values.size / lanes, library


def advantage(node: Node, machine: Machine) -> str | None:
    """Say why `node` is better generated, or return None to leave it to XNNPACK."""
    is_narrow = machine.arch == "x86_64" and machine.vector_bytes < _USUAL_VECTOR_BYTES
    # Its neighbours are then in XNNPACK too, so there is no boundary to pay for.
    if is_narrow or (machine.multiplies_bytes and _is_on_bytes(node)):
        return None
    product = next((part for part in _parts(node) if part.op in WEIGHTED), None)
    if not product:
        return "a generated kernel is faster: it fuses with its neighbours"
    generated, library = _product_cycles(node, product, machine)
    if generated >= library + _boundary_cycles(node):
        return None
    return "a generated kernel is faster: it fits this shape, and fuses with its neighbours"


def _is_on_bytes(node: Node) -> bool:
    tensors = (*node.inputs, *node.outputs)
    return any(tensor.dtype in BYTES and not tensor.is_constant for tensor in tensors)
