"""Element types.

Arithmetic works on bool, the standard integers, and floats of 16 bits or more. Narrower types
(float8, int4, ...) take one byte an element, and can only be moved and bitcast.
"""

import ml_dtypes
import numpy as np

from xnnc.ir.graph import DType

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

FLOATS = frozenset({FLOAT16, BFLOAT16, FLOAT32, FLOAT64})
INTEGERS = frozenset(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {BOOL}
ARITHMETIC = NUMBERS | {BOOL}


def working_type(dtype: DType) -> DType:
    """Return the type in which `dtype` is computed: 16-bit floats widen, so no sum overflows."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def extremes(dtype: DType) -> tuple[float, float]:
    """Return the values that no other is below and above."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    return (False, True) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
