"""ONNX's element types and stored tensors, as numpy's."""

import math
import mmap
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from xnnc.core.errors import Error, Unsupported
from xnnc.ir.dtypes import ARITHMETIC
from xnnc.ir.graph import Array, DType
from xnnc.relay_frontend.model_file import LFS_START, identify

_MAX_SPARSE_ELEMENTS = 2**30


def dtype_of(code: int) -> DType:
    """Return the numpy type for a `TensorProto.DataType`."""
    if code not in helper.get_all_tensor_dtypes():
        raise Unsupported(f"element type {code} is not one that ONNX defines")
    if code in (TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128):
        raise Unsupported(f"{TensorProto.DataType.Name(code).lower()} tensors are not supported")
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


class TensorReader:
    """Decodes one model's tensors. Those in external files are views of a memory map."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._files: dict[str, memoryview] = {}

    def read(self, tensor: TensorProto | onnx.SparseTensorProto) -> Array:
        name = tensor.name if isinstance(tensor, TensorProto) else tensor.values.name
        try:
            if any(dim < 0 for dim in tensor.dims):
                raise ValueError(f"its shape is {list(tensor.dims)}")
            return self._dense(tensor) if isinstance(tensor, TensorProto) else self._sparse(tensor)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise Error(f"the tensor {name!r} is damaged: {error}") from None

    def initializers(self, graph: onnx.GraphProto) -> dict[str, Array]:
        dense = {tensor.name: self.read(tensor) for tensor in graph.initializer}
        return dense | {t.values.name: self.read(t) for t in graph.sparse_initializer}

    def _dense(self, tensor: TensorProto) -> Array:
        if tensor.data_type == TensorProto.STRING:  # Refused by whichever node reads it.
            return np.array(list(tensor.string_data), np.bytes_)
        dtype = dtype_of(tensor.data_type)
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = fields.get("location", ""), int(fields.get("offset", 0))
        file = self._map(location)
        whole = dtype in ARITHMETIC
        expected = math.prod(tensor.dims) * dtype.itemsize if whole else len(file) - offset
        length = int(fields.get("length", expected))
        if min(offset, length) < 0 or offset + length > len(file):
            raise Error(f"the weight file {location!r} is too short to hold {tensor.name!r}")
        data = file[offset : offset + length]
        if whole:
            return np.frombuffer(data, dtype).reshape(tensor.dims)
        packed = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(data))
        return numpy_helper.to_array(packed)

    def _sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        if math.prod(tensor.dims) > _MAX_SPARSE_ELEMENTS:
            raise Unsupported(f"the sparse tensor {tensor.values.name!r} has over 2^30 elements")
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        dense = np.zeros(tensor.dims, values.dtype)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        dense.reshape(-1)[flat] = values
        return dense

    def _map(self, location: str) -> memoryview:
        if location in self._files:
            return self._files[location]
        if self._folder is None:
            raise Error(f"the weights are in the file {location!r}; pass the model's path instead")
        try:
            path = (self._folder / location).resolve()
            if not path.is_relative_to(self._folder.resolve()):
                raise Error(f"the weight file {location!r} is outside the model's folder")
            if not path.is_file():
                raise Error(f"the weight file {location!r} is missing")
            with path.open("rb") as file:
                start = file.read(32)
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if start else b""
        except (OSError, RuntimeError) as error:
            raise Error(f"cannot read the weight file {location!r}: {error}") from None
        if start.startswith(LFS_START):
            raise Error(f"the weight file {location!r} is {identify(start)}")
        self._files[location] = memoryview(data)
        return self._files[location]
