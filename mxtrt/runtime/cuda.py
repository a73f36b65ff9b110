"""The CUDA driver: checked calls, the primary context, and handles that free themselves."""

import os
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver

from mxtrt.errors import DeviceError

_SUCCESS = driver.CUresult.CUDA_SUCCESS
OUT_OF_MEMORY = (
    "the GPU is out of memory; use a smaller batch or image, precision='fp16', "
    "or close() other models"
)
_FORKED = (
    "this process was forked after CUDA had started, and CUDA does not survive a fork; use "
    "multiprocessing.get_context('spawn'), or make the model inside the child process"
)
_forked = False


def check(result: tuple[Any, ...]) -> Any:
    """What a driver call returned, without its status."""
    if result[0] is not _SUCCESS:
        if result[0] is driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise DeviceError(OUT_OF_MEMORY)
        raise DeviceError(f"a CUDA call failed with {result[0].name}; run `mxtrt doctor`")
    return result[1] if len(result) == 2 else result[1:]


def start() -> None:
    """Start the driver. Raises DeviceError."""
    if _forked:
        raise DeviceError(_FORKED)
    _start()


@cache
def _start() -> None:
    try:
        status = driver.cuInit(0)[0]
    except Exception:  # the type for a missing libcuda differs between cuda-bindings releases
        raise DeviceError("no NVIDIA driver is installed") from None
    if status is not _SUCCESS:
        raise DeviceError(f"the NVIDIA driver found no usable GPU ({status.name})")
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)


def _note_fork() -> None:
    global _forked
    _forked = True


class Context:
    """A GPU's primary context, the one that PyTorch and MXNet use. `with` makes it current."""

    def __init__(self, index: int) -> None:
        start()
        self.index = index
        self._handle = check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(index))))
        with self:
            self.setup_stream = self.stream(self)

    def __enter__(self) -> None:
        if _forked:
            raise DeviceError(_FORKED)
        check(driver.cuCtxPushCurrent(self._handle))

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()

    def own(self, owner: object, free: Callable[[Any], Any], handle: Any, *keep: object) -> Any:
        """Return `handle`, and free it when `owner` goes. `keep` lives until then."""
        weakref.finalize(owner, self._free, free, handle, keep).atexit = False
        return handle

    def allocate(self, owner: object, size: int) -> int:
        """The address of zeroed device memory that lives as long as `owner`."""
        address = int(self.own(owner, driver.cuMemFree, check(driver.cuMemAlloc(max(size, 1)))))
        check(driver.cuMemsetD8Async(address, 0, size, self.setup_stream))
        check(driver.cuStreamSynchronize(self.setup_stream))
        return address

    def write(self, address: int, array: np.ndarray) -> None:
        """Copy a contiguous array to the device, and wait for it."""
        check(driver.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, self.setup_stream))
        check(driver.cuStreamSynchronize(self.setup_stream))

    def read(
        self, address: int, shape: tuple[int, ...], dtype: np.dtype, stream: Any
    ) -> np.ndarray:
        """Copy from the device once `stream` gets there, and wait for it."""
        array = np.empty(shape, dtype)
        check(driver.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, stream))
        check(driver.cuStreamSynchronize(stream))
        return array

    def stream(self, owner: object) -> Any:
        flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        return self.own(owner, driver.cuStreamDestroy, check(driver.cuStreamCreate(flags)))

    def event(self, owner: object) -> Any:
        flags = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        return self.own(owner, driver.cuEventDestroy, check(driver.cuEventCreate(flags)))

    def _free(self, free: Callable[[Any], Any], handle: Any, _keep: object) -> None:
        if not _forked:
            with self:
                free(handle)


context = cache(Context)
