"""Checks on how many axes or values an operand has, worded for the model's author."""

from collections.abc import Sized

from xnnc.core.errors import Unsupported
from xnnc.ir.graph import Tensor


def require_count(count: int, **lists: Sized) -> None:
    """Refuse the first of the named lists that does not have `count` values."""
    for name, values in lists.items():
        if len(values) != count:
            raise Unsupported(f"{name} must have {count} values, not {len(values)}")


def require_rank(x: Tensor, rank: int, *, or_more: bool = False) -> None:
    if x.rank < rank or (x.rank > rank and not or_more):
        raise Unsupported(f"{x} must have rank {rank}{' or more' * or_more}")
