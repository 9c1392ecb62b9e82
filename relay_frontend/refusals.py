"""Words the errors of every importer: one line, or a heading and then one line for each node."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xnnc.core.errors import Error, printable

_MOST_LISTED = 100


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Start the message of any `Error` from the block with `path`."""
    try:
        yield
    except Error as error:
        error.args = (f"{printable(os.fspath(path))}: {error}",)
        raise


def cause_of(error: Exception) -> str:
    """Word a converter's failure. On operands that nothing checks, it fails as Python does."""
    return str(error) if isinstance(error, Error) else f"invalid inputs or attributes: {error}"


def listing(refusals: Sequence[str]) -> str:
    """Join the refusals of nodes into one message."""
    heading = [f"{len(refusals)} nodes cannot be compiled:"] if len(refusals) > 1 else []
    rest = [f"and {len(refusals) - _MOST_LISTED} more"] if len(refusals) > _MOST_LISTED else []
    return "\n  ".join(map(printable, [*heading, *refusals[:_MOST_LISTED], *rest]))
