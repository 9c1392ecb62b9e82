"""xnnc.h as ctypes sees it, and the mapping of a library into this process."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import BinaryIO

from xnnc.core.errors import Error


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("element_size", c_size_t),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )

    def dimensions(self) -> tuple[int, ...]:
        return tuple(self.shape[: self.rank]) if self.rank else ()


# Each row is the result's type, then the parameters'.
_SIGNATURES = {
    "xnnc_create": (c_int, (c_size_t, POINTER(c_void_p))),
    "xnnc_destroy": (None, (c_void_p,)),
    "xnnc_output": (POINTER(Tensor), (c_void_p, c_size_t)),
    "xnnc_set_shapes": (c_int, (c_void_p, c_void_p)),
    "xnnc_run": (c_int, (c_void_p, c_void_p, c_void_p)),
    "xnnc_profile": (None, (c_void_p, c_void_p)),
    "xnnc_last_error": (c_char_p, ()),
}

_dlclose = ctypes.CDLL(None).dlclose
_dlclose.argtypes = (c_void_p,)


def map_library(file: BinaryIO) -> ctypes.CDLL:
    """Map the very file that is open as `file`, whatever its path names by now."""
    # dlopen answers a name that it has seen from memory, even if the file has been replaced. So
    # the name spells out the file's identity, in path components that lead nowhere else.
    status = os.fstat(file.fileno())
    identity = f"{status.st_dev:b}{status.st_ino:064b}".replace("0", "/").replace("1", "./")
    try:
        library = ctypes.CDLL(f"{Path('/proc/self/fd').resolve()}/{identity}{file.fileno()}")
    except OSError as error:
        raise Error(f"cannot load {file.name}: {str(error).partition(': ')[2]}") from None
    for name, (result, parameters) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


def unmap_library(library: ctypes.CDLL) -> None:
    _dlclose(library._handle)
