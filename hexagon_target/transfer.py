"""Whether a region does enough work to repay a remote call.

Both sides are in the CPU's multiply-accumulates. The figures are estimates, not measurements.
"""

from xnnc.hexagon_target.movement import MOVES
from xnnc.ir import dims, ops
from xnnc.ir.graph import Node

CALL_COST = 2**15
_BYTE_COST = 1  # To copy a byte to or from shared memory.
_ELEMENT_COST = 8  # To load, scale, round and store one element.


def _work(node: Node) -> int:
    elements = max(dims.estimate(t.size) for t in (*node.inputs, *node.outputs) if t.data is None)
    each = 0 if node.op == "reshape" else _BYTE_COST if node.op in MOVES else _ELEMENT_COST
    return dims.estimate(ops.count_macs(node)) + each * elements


def region_refusal(region: Node) -> str | None:
    """Say why a region is better left on the CPU, or return None."""
    work = sum(map(_work, region.attrs["body"].nodes))
    size = sum(dims.estimate(tensor.nbytes) for tensor in (*region.inputs, *region.outputs))
    if work >= CALL_COST + size * _BYTE_COST:
        return None
    return f"its region is too small to repay the transfer of {size} bytes"
