"""Where a generated kernel is faster than XNNPACK, which is what `--backend auto` goes by."""

from xnnc.core.machine import Machine
from xnnc.ir.graph import Node


def advantage(node: Node, machine: Machine) -> str | None:
    """Say why `node` is better generated, or return None to leave it to XNNPACK."""
    return None if node.op == "quantized" else "a generated kernel is faster"
