"""The relative L2 error by which a right answer may differ from a reference's."""

from collections.abc import Collection

from xnnc.core.report import PrecisionReport

_BY_DTYPE = {"float64": 1e-4, "float32": 1e-4, "float16": 1e-2}
_NARROW_FLOATS = 5e-2

# By the start of an operator's name. A value that rounds the other way grows through later layers,
# and more so if it moves a range that is found at run time.
_BY_OPERATOR = {"QuantizeLinear": 0.1, "QLinear": 0.1, "DynamicQuantize": 0.25}
# LiteRT's kernels round 8-bit values in their own ways, and each layer passes that on.
QUANTIZED_TFLITE = 5e-2

# Other inputs, and other kernels, round differently from those that the error was measured with.
_LOWERING_SLACK = 3
_LEAST_AFTER_LOWERING = 1e-2


def of_float_type(dtype: str) -> float:
    return _BY_DTYPE.get(dtype, _NARROW_FLOATS)


def of_operators(names: Collection[str]) -> float | None:
    """Return the tolerance of an ONNX model that rounds its activations itself, if it does."""
    found = (
        tolerance
        for prefix, tolerance in _BY_OPERATOR.items()
        if any(name.startswith(prefix) for name in names)
    )
    return max(found, default=None)


def of_lowering(lowering: PrecisionReport, is_seeded: bool) -> float:
    """Hold a library of lower precision to the error that its compile measured."""
    measured = max(lowering.worst_error, is_seeded * (lowering.seeded_error or 0))
    return max(_LOWERING_SLACK * measured, _LEAST_AFTER_LOWERING)
