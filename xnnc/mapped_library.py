"""Maps a library into this process, once for all the models that are loaded from one file.

The code is copied and the weights are mapped. So processes share the weights, and a file that is
overwritten in place can be refused, where dlopen's own mapping of it would crash.
"""

import ctypes
import errno
import os
import weakref
from contextlib import suppress
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cached_property
from typing import BinaryIO

from xnnc.core.errors import Error
from xnnc.library_file import LibraryFile, find_weights

_PROT_READ, _MAP_PRIVATE_FIXED, _MFD_CLOEXEC, _RTLD_DI_LINKMAP = 1, 0x12, 1, 2

_libc = ctypes.PyDLL(None, use_errno=True)  # It keeps the GIL, so no fork comes during a dlclose.
_libc.mmap.restype = c_void_p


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


# xnnc.h. Each row is the result's type, then the parameters'.
_SIGNATURES = {
    "xnnc_create": (c_int, (c_size_t, POINTER(c_void_p))),
    "xnnc_destroy": (None, (c_void_p,)),
    "xnnc_input_count": (c_size_t, (c_void_p,)),
    "xnnc_output_count": (c_size_t, (c_void_p,)),
    "xnnc_input": (POINTER(Tensor), (c_void_p, c_size_t)),
    "xnnc_output": (POINTER(Tensor), (c_void_p, c_size_t)),
    "xnnc_set_shapes": (c_int, (c_void_p, c_void_p)),
    "xnnc_run": (c_int, None),  # It gets only ctypes objects, which pass faster unchecked.
    "xnnc_profile": (None, (c_void_p, c_void_p)),
    "xnnc_last_error": (c_char_p, ()),
}


class MappedLibrary:
    """Its functions are those of `c`. It is unmapped with the last reference to it."""

    def __init__(self, file: BinaryIO, contents: LibraryFile) -> None:
        self._identity, self._name = contents.identity, contents.name
        try:
            self.c, self._descriptor = _load_copy(file, contents), os.dup(file.fileno())
        except OSError as error:
            reason = error.strerror or str(error).partition(": ")[2]
            raise Error(f"cannot load {file.name}: {reason}") from None
        self._unchanged_at, self._status = contents.changed_at, os.fstat(self._descriptor)
        # At exit, a daemon thread may still be running it.
        weakref.finalize(self, _unload, self.c, self._descriptor, self._status).atexit = False
        for name, (result, parameters) in _SIGNATURES.items():
            if not hasattr(self.c, name):
                raise Error(f"{file.name} is not an xnnc library: it lacks {name}")
            function = getattr(self.c, name)
            function.restype, function.argtypes = result, parameters

    @cached_property
    def concurrency(self) -> int:
        """How many runs are worth having at once. Older libraries would copy weights for each."""
        return int(self.c.xnnc_concurrency()) if hasattr(self.c, "xnnc_concurrency") else 1

    def last_error(self) -> Error:
        return Error(self.c.xnnc_last_error().decode(errors="replace"))

    def check_file(self) -> None:
        """Raise unless the file still holds this library. It may have been renamed or touched."""
        try:
            status = _status_if_open(self._descriptor, self._status)
            if not status or status.st_ctime_ns == self._unchanged_at:
                return
            with open(self._descriptor, "rb", buffering=0, closefd=False) as file:
                contents = LibraryFile(file)
            if contents.identity == self._identity:
                self._unchanged_at = contents.changed_at
                return
        except (Error, OSError):
            pass
        raise Error(
            f"{self._name} was overwritten while loaded; load it again, "
            "and next time move the new file into place"
        )


_MAPPED: weakref.WeakValueDictionary[object, MappedLibrary] = weakref.WeakValueDictionary()


def map_library(file: BinaryIO, contents: LibraryFile) -> MappedLibrary:
    """Map the very file that is open as `file`, whatever its path names by now."""
    status = os.fstat(file.fileno())
    key = (status.st_dev, status.st_ino, contents.identity)
    return _MAPPED.get(key) or _MAPPED.setdefault(key, MappedLibrary(file, contents))


def _load_copy(file: BinaryIO, contents: LibraryFile) -> ctypes.CDLL:
    page, weights = os.sysconf("SC_PAGESIZE"), find_weights(contents)
    address, lead = contents.address_of(weights), -weights.start % page
    pages = weights[lead:][: len(weights[lead:]) // page * page]
    with open(_checked(_libc.memfd_create(b"xnnc", _MFD_CLOEXEC)), "wb") as copy:
        for span in (range(pages.start), range(pages.stop, contents.size)):
            copy.seek(span.start)
            copy.writelines(contents.chunks(span))
        copy.flush()
        # dlopen answers a name that it has seen from memory, and descriptors are reused. So the
        # name spells out the copy's identity, in path components that lead nowhere else.
        identity = f"{os.fstat(copy.fileno()).st_ino:b}".replace("0", "/").replace("1", "./")
        library = ctypes.CDLL(f"/proc/{os.readlink('/proc/self')}/fd/{identity}{copy.fileno()}")
    if pages:
        link_map = POINTER(c_size_t)()  # Its first field is where the library was loaded.
        _libc.dlinfo(c_void_p(library._handle), _RTLD_DI_LINKMAP, ctypes.byref(link_map))
        start, length = c_void_p(link_map[0] + address + lead), c_size_t(len(pages))
        source = (file.fileno(), c_int64(pages.start))
        if _libc.mmap(start, length, _PROT_READ, _MAP_PRIVATE_FIXED, *source) != start.value:
            error = _errno()
            _libc.dlclose(c_void_p(library._handle))
            raise error
    return library


def _checked(result: int) -> int:
    if result < 0:
        raise _errno()
    return result


def _errno() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _status_if_open(descriptor: int, original: os.stat_result) -> os.stat_result | None:
    """A program that turns into a daemon closes every descriptor, and may reuse this one."""
    try:
        status = os.fstat(descriptor)
    except OSError as error:
        if error.errno == errno.EBADF:
            return None
        raise
    return status if os.path.samestat(status, original) else None


def _unload(library: ctypes.CDLL, descriptor: int, status: os.stat_result) -> None:
    _libc.dlclose(c_void_p(library._handle))
    with suppress(OSError):
        if _status_if_open(descriptor, status):
            os.close(descriptor)
