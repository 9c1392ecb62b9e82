"""What the user asked of a compile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from xnnc.core.errors import Error

BACKENDS = ("auto", "xnnpack", "tvm")


@dataclass(frozen=True)
class Options:
    """Everything besides the model that decides the bytes of a library."""

    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    target: str = "host"
    backend: str = "auto"
    offload: str | None = None

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise Error(f"unknown backend {self.backend!r}; choose from {', '.join(BACKENDS)}")
