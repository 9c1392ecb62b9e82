"""Runs a compiled library from Python. Imports neither TVM nor onnx."""

import ctypes
import os
import platform
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xnnc.c_interface import map_library, unmap_library
from xnnc.core.errors import Error
from xnnc.core.report import Report, TensorInfo
from xnnc.library_file import open_library, read_library

Array = NDArray[Any]
Shape = tuple[int, ...]

MAX_THREADS = 1024  # XNNC_MAX_THREADS in xnnc.h.


def load(path: str | os.PathLike[str], threads: int | None = None) -> "Model":
    """Load a library from `xnnc.compile`. By default it uses every CPU that the process may."""
    return Model(path, threads)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Return the dtype that a `TensorInfo` names."""
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  (teaches numpy bfloat16 and the like)
    return np.dtype(name)


def format_shape(shape: Sequence[int | str]) -> str:
    return f"[{', '.join(map(str, shape))}]"


class Model:
    """A loaded library. Threads may share it: their calls take turns, with the GIL released."""

    def __init__(self, path: str | os.PathLike[str], threads: int | None = None) -> None:
        if threads is not None and not (
            isinstance(threads, int | np.integer) and 1 <= threads <= MAX_THREADS
        ):
            raise Error(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
        with open_library(path) as file:
            contents = read_library(file)
            if contents.arch != platform.machine():
                raise Error(
                    f"{file.name} is for {contents.arch}, not {platform.machine()}; "
                    "`xnnc run` and `xnnc verify` run it under qemu"
                )
            self._library = map_library(file)
        self._describe(path, contents.report, threads)
        self._input_pointers = (ctypes.c_void_p * len(self.inputs))()
        self._output_pointers = (ctypes.c_void_p * len(self.outputs))()
        self._input_shapes: list[Shape] | None = None  # What the library is planned for.
        self._output_shapes: list[Shape | None] = []  # None where the data decides.
        self._lock = threading.Lock()
        self._handle = ctypes.c_void_p()
        self._release = weakref.finalize(self, _release, self._library, self._handle)
        self._release.atexit = False  # A daemon thread may still be running it.
        _MODELS.add(self)
        try:
            self._create()
        except Error:
            self.close()
            raise

    def _describe(self, path: str | os.PathLike[str], report: Report, threads: int | None) -> None:
        self.path = Path(path).absolute()
        self.report: Report = report
        self.inputs: tuple[TensorInfo, ...] = report.inputs
        self.outputs: tuple[TensorInfo, ...] = report.outputs
        self._threads = threads
        self._input_dtypes = {info.name: numpy_dtype(info.dtype) for info in self.inputs}
        self._output_dtypes = [numpy_dtype(info.dtype) for info in self.outputs]

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Return the outputs by name, in the model's order. The arrays are the caller's."""
        arrays = self._gather(inputs)
        shapes = [array.shape for array in arrays]
        with self._lock:
            if not self._handle:
                self._create()
            if shapes != self._input_shapes:
                self._set_shapes(shapes)
            results = [
                None if shape is None else np.empty(shape, dtype)
                for shape, dtype in zip(self._output_shapes, self._output_dtypes, strict=True)
            ]
            self._input_pointers[:] = [array.ctypes.data for array in arrays]
            self._output_pointers[:] = [None if r is None else r.ctypes.data for r in results]
            if self._library.xnnc_run(self._handle, self._input_pointers, self._output_pointers):
                raise self._last_error()
            return {
                self.outputs[index].name: self._copy_output(index) if result is None else result
                for index, result in enumerate(results)
            }

    @contextmanager
    def profile(self) -> Iterator[NDArray[np.uint64]]:
        """Yield nanoseconds for each of `report.steps`, to which runs inside the block add.

        A "hexagon" step is a kernel on the DSP: it has packets on the emulator, and 0 on a device.
        """
        nanoseconds = np.zeros(len(self.report.steps), np.uint64)
        with self._lock:
            if not self._handle:
                self._create()
            self._library.xnnc_profile(self._handle, nanoseconds.ctypes.data)
        try:
            yield nanoseconds
        finally:
            with self._lock:
                if self._handle:
                    self._library.xnnc_profile(self._handle, None)

    def close(self) -> None:
        """Free the model's memory and threads, once any run in progress has ended."""
        with self._lock:
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[Path, int | None]]:
        return load, (self.path, self._threads)

    def __repr__(self) -> str:
        return f"<xnnc.Model {str(self.path)!r}>"

    def _create(self) -> None:
        if not self._release.alive:
            raise Error(f"the model {self.path} is closed")
        self._input_shapes = None
        if self._library.xnnc_create(int(self._threads or 0), ctypes.byref(self._handle)):
            raise Error(f"cannot load {self.path}: {self._last_error()}")

    def _forget_parent(self) -> None:
        """A forked child has none of the pool's threads, so it must not use or destroy the pool."""
        self._lock = threading.Lock()
        self._handle.value = None

    def _last_error(self) -> Error:
        return Error(self._library.xnnc_last_error().decode(errors="replace"))

    def _gather(self, inputs: Mapping[str, ArrayLike]) -> list[Array]:
        """Return the inputs in order, laid out as C wants them."""
        if not isinstance(inputs, Mapping):
            raise Error(f"run takes a dict of arrays by name, not {type(inputs).__name__}")
        if inputs.keys() != self._input_dtypes.keys():
            raise self._naming_error(inputs)
        arrays = []
        for name, dtype in self._input_dtypes.items():
            try:
                array = np.asarray(inputs[name])
            except (TypeError, ValueError) as error:
                raise Error(f"input {name!r} is not an array: {error}") from None
            if array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
                if not np.can_cast(array.dtype, dtype, "equiv"):
                    raise Error(f"input {name!r} has dtype {array.dtype}, but must be {dtype}")
                array = array.astype(dtype, order="C")
            arrays.append(array)
        return arrays

    def _naming_error(self, inputs: Mapping[str, ArrayLike]) -> Error:
        faults = [f"unknown input {name!r}" for name in inputs if name not in self._input_dtypes]
        faults += [f"missing input {name!r}" for name in self._input_dtypes if name not in inputs]
        expected = ", ".join(map(repr, self._input_dtypes)) or "no inputs"
        return Error(f"{', '.join(faults)}; the model takes {expected}")

    def _set_shapes(self, shapes: list[Shape]) -> None:
        for info, shape in zip(self.inputs, shapes, strict=True):
            if len(shape) != len(info.shape) or any(
                isinstance(wanted, int) and wanted != given
                for wanted, given in zip(info.shape, shape, strict=True)
            ):
                raise Error(
                    f"input {info.name!r} has shape {format_shape(shape)}, "
                    f"but must be {format_shape(info.shape)}"
                )
        self._input_shapes = None  # A failure may leave the library with no plan.
        rows = [(ctypes.c_int64 * len(shape))(*shape) for shape in shapes]
        table = (ctypes.c_void_p * len(rows))(*map(ctypes.addressof, rows))
        if self._library.xnnc_set_shapes(self._handle, table):
            raise self._last_error()
        planned = (self._output(index).dimensions() for index in range(len(self.outputs)))
        self._output_shapes = [None if -1 in shape else shape for shape in planned]
        self._input_shapes = shapes

    def _output(self, index: int) -> Any:
        return self._library.xnnc_output(self._handle, index).contents

    def _copy_output(self, index: int) -> Array:
        tensor = self._output(index)
        array = np.empty(tensor.dimensions(), self._output_dtypes[index])
        if array.size:
            ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
        return array


def _release(library: ctypes.CDLL, handle: ctypes.c_void_p) -> None:
    if handle:
        library.xnnc_destroy(handle)
        handle.value = None
    unmap_library(library)


def _after_fork() -> None:
    for model in _MODELS:
        model._forget_parent()


_MODELS: weakref.WeakSet[Model] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
