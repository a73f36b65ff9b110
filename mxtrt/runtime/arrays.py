"""The kinds of array that callers pass, and get back. No framework is imported here first."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from mxtrt.errors import InputError
from mxtrt.runtime.staging import stage

if TYPE_CHECKING:
    from mxtrt.runtime.buffers import Buffer

_DLPACK_CUDA = 2
_ARRAY_CLASSES = {"torch": "Tensor", "cupy": "ndarray", "mxnet.ndarray": "NDArray"}


class Kind:
    """NumPy arrays, and anything else that NumPy can read. `gpu` is None for host memory."""

    gpu: int | None = None

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def from_numpy(self, array: np.ndarray) -> Any:
        return array

    def astype(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype)

    # What follows concerns GPU arrays, through DLPack unless a subclass knows a shorter way.

    def stream(self, ours: Any) -> Any:
        """The stream to run on."""
        return ours

    def read(self, array: Any, dtype: np.dtype, stream: Any) -> tuple[Any, int]:
        """A contiguous form of `array` that is ready on `stream`, and its address."""
        from cuda.core.utils import StridedMemoryView

        view = StridedMemoryView.from_dlpack(array, int(stream))
        if view.dtype != dtype and hasattr(array, "astype"):
            view = StridedMemoryView.from_dlpack(array.astype(dtype), int(stream))
        dense = np.cumprod([1, *view.shape[:0:-1]])[::-1]
        strides = zip(view.strides or dense, dense, view.shape)
        if view.dtype != dtype or any(size > 1 and a != b for a, b, size in strides):
            raise InputError(f"this {type(array).__name__} must be contiguous {dtype}; convert it")
        return view, view.ptr

    def reserve(self, results: Sequence[Buffer], size: int) -> tuple[Any, list[int]]:
        """New memory for `results`, a layout of `size` bytes, and the address of each."""
        block, address = self.allocate(size)
        return block, [address + buffer.address for buffer in results]

    def views(self, reserved: Any, results: Sequence[Buffer]) -> list[Any]:
        """The arrays in that memory. They are made apart from it, while the GPU works."""
        return [self.view(reserved, buffer) for buffer in results]

    def allocate(self, size: int) -> tuple[Any, int]:
        """A new block of device memory for the results, and its address."""
        from mxtrt.runtime.cuda import context

        block = _DeviceBlock()
        block.address = context(self.gpu).allocate(block, size)
        return block, block.address

    def view(self, block: Any, buffer: Buffer) -> Any:
        from cuda.core import Buffer as Memory
        from cuda.core.utils import StridedMemoryView

        memory = Memory.from_handle(block.address + buffer.address, buffer.nbytes, owner=block)
        return StridedMemoryView.from_buffer(memory, buffer.shape, dtype=buffer.dtype)


class _DeviceBlock:
    address: int


class _DLPack(Kind):
    """A GPU array of any library. Results are that library's arrays where it has from_dlpack."""

    def __init__(self, gpu: int, namespace: Any) -> None:
        self.gpu, self._namespace = gpu, namespace

    def to_numpy(self, array: Any) -> np.ndarray:
        from cuda.core.utils import StridedMemoryView

        from mxtrt.runtime.cuda import context

        gpu = context(self.gpu)
        with gpu:
            dtype = StridedMemoryView.from_dlpack(array, int(gpu.setup_stream)).dtype
            _held, address = self.read(array, dtype, gpu.setup_stream)
            return gpu.read(address, tuple(array.shape), dtype, gpu.setup_stream)

    def from_numpy(self, array: np.ndarray) -> Any:
        raise InputError(
            f"the input is on GPU {self.gpu}, but the model does not run there; "
            f"move the input, or pass ctx='cuda:{self.gpu}' to accelerate()"
        )

    def view(self, block: Any, buffer: Buffer) -> Any:
        view = super().view(block, buffer)
        return self._namespace.from_dlpack(view) if self._namespace else view


class _Torch(Kind):
    def __init__(self, device: Any) -> None:
        self._torch, self._device = sys.modules["torch"], device
        self.gpu = device.index if device.type == "cuda" else None
        # The public call makes a Stream object, which takes as long as all the rest of a call.
        raw = getattr(self._torch._C, "_cuda_getCurrentRawStream", None)
        self._current_stream = raw or (lambda gpu: self._torch.cuda.current_stream(gpu).cuda_stream)
        self._types = cache(lambda dtype: getattr(self._torch, str(dtype)))

    def to_numpy(self, array: Any) -> np.ndarray:
        array = array.detach().cpu()
        return (array.float() if array.dtype == self._torch.bfloat16 else array).numpy()

    def from_numpy(self, array: np.ndarray) -> Any:
        return self._torch.from_numpy(array).to(self._device)

    def astype(self, array: Any, dtype: str) -> Any:
        return array.to(self._types(dtype))

    def stream(self, ours: Any) -> int:
        return self._current_stream(self.gpu)

    def read(self, array: Any, dtype: np.dtype, stream: Any) -> tuple[Any, int]:
        if array.dtype is not self._types(dtype) or not array.is_contiguous():
            array = array.to(self._types(dtype)).contiguous()
        return array, array.data_ptr()

    def allocate(self, size: int) -> tuple[Any, int]:
        # Unlike a tensor, a storage does not remember whether inference mode was on.
        block = self._torch.UntypedStorage(size, device=self._device)
        return block, block.data_ptr()

    def view(self, block: Any, buffer: Buffer) -> Any:
        tensor = self._torch.empty(0, dtype=self._types(buffer.dtype), device=self._device)
        return tensor.set_(block, buffer.address // buffer.dtype.itemsize, buffer.shape)


class _CuPy(Kind):
    def __init__(self, gpu: int) -> None:
        self._cupy, self.gpu = sys.modules["cupy"], gpu

    def to_numpy(self, array: Any) -> np.ndarray:
        return array.get()

    def from_numpy(self, array: np.ndarray) -> Any:
        with self._cupy.cuda.Device(self.gpu):
            return self._cupy.asarray(array)

    def stream(self, ours: Any) -> int:
        return self._cupy.cuda.get_current_stream(self.gpu).ptr

    def read(self, array: Any, dtype: np.dtype, stream: Any) -> tuple[Any, int]:
        array = self._cupy.ascontiguousarray(array, dtype)
        return array, array.data.ptr

    def allocate(self, size: int) -> tuple[Any, int]:
        block = self._cupy.cuda.alloc(size)
        return block, block.ptr

    def view(self, block: Any, buffer: Buffer) -> Any:
        return self._cupy.ndarray(buffer.shape, buffer.dtype, block + buffer.address)


class NDArrays(Kind):
    """MXNet's arrays. They have no __dlpack__, and MXNet's engine stands in for a stream."""

    def __init__(self, context: Any) -> None:
        self._mx, self._context = sys.modules["mxnet"], context
        self.gpu = context.device_id if context.device_type == "gpu" else None

    def to_numpy(self, array: Any) -> np.ndarray:
        if self.gpu is not None or array.stype != "default" or not array.size:
            return array.asnumpy()
        dtype = np.dtype(array.dtype)
        memory = (ctypes.c_byte * (array.size * dtype.itemsize)).from_address(self._address(array))
        memory.owner = array
        return np.ndarray(array.shape, dtype, memory)

    def from_numpy(self, array: np.ndarray) -> Any:
        if self.gpu is not None:
            return self._mx.nd.array(array, self._context, array.dtype)
        result = self._mx.nd.empty(array.shape, self._context, array.dtype)
        stage(array, self.to_numpy(result))
        return result

    def read(self, array: Any, dtype: np.dtype, stream: Any) -> tuple[Any, int]:
        array = array.astype(dtype, copy=False)
        return array, self._address(array)

    def reserve(self, results: Sequence[Buffer], size: int) -> tuple[Any, list[int]]:
        arrays = [self._mx.nd.empty(b.shape, self._context, b.dtype) for b in results]
        return arrays, list(map(self._address, arrays))

    def views(self, reserved: Any, results: Sequence[Buffer]) -> list[Any]:
        return reserved

    def _address(self, array: Any) -> int:
        """Where the values are, once MXNet has finished computing them."""
        base, pointer = self._mx.base, ctypes.c_void_p()
        array.wait_to_read()
        base.check_call(base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(pointer)))
        return pointer.value or 0


NUMPY = Kind()
_made = cache(lambda kind, *arguments: kind(*arguments))


def kind_of(array: Any) -> Kind:
    if type(array) is np.ndarray:
        return NUMPY
    library = _library_of(array.__class__)
    if library == "torch":
        return _made(_Torch, array.device)
    if library == "cupy":
        return _made(_CuPy, array.device.id)
    if library == "mxnet.ndarray":
        return _made(NDArrays, array.context)
    if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == _DLPACK_CUDA:
        namespace = getattr(array, "__array_namespace__", lambda: None)()
        return _made(_DLPack, int(array.__dlpack_device__()[1]), namespace)
    return NUMPY


def on_host(names: Sequence[str], arrays: Sequence[Any]) -> list[np.ndarray]:
    """The arrays in NumPy, which must all hold numbers."""
    converted = []
    for name, array in zip(names, arrays):
        try:
            found = array if type(array) is np.ndarray else kind_of(array).to_numpy(array)
        except (TypeError, ValueError):
            found = None
        if found is None or found.dtype.kind not in "biuf":
            raise InputError(
                f"input {name!r} is a {type(array).__name__} that does not hold real numbers; "
                "pass a NumPy array, an MXNet NDArray or a GPU array"
            )
        converted.append(found)
    return converted


@lru_cache
def _library_of(given: type) -> str | None:
    for module, name in _ARRAY_CLASSES.items():
        if issubclass(given, getattr(sys.modules.get(module), name, ())):
            return module
    return None
