"""Which GPUs there are. Nothing here raises, or needs CUDA to be installed."""

from typing import NamedTuple

from mxtrt.errors import DeviceError


class Gpu(NamedTuple):
    index: int  # type: ignore[assignment]
    name: str
    capability: tuple[int, int]
    memory: int


def gpu_problem(index: int = 0) -> str | None:
    """Why CUDA cannot use this GPU, or None if it can."""
    try:
        from mxtrt.runtime import cuda

        cuda.start()
        count = cuda.check(cuda.driver.cuDeviceGetCount())
    except ImportError:
        return "cuda-bindings is not installed (it comes with the extras `tensorrt` and `rtx`)"
    except DeviceError as error:
        return str(error)
    return None if index < count else f"there is no GPU {index}: CUDA sees {count}"


def driver_version() -> int | None:
    """The newest CUDA that the driver supports, such as 13000."""
    if gpu_problem():
        return None
    from mxtrt.runtime.cuda import check, driver

    return check(driver.cuDriverGetVersion())


def list_gpus() -> list[Gpu]:
    if gpu_problem():
        return []
    from mxtrt.runtime.cuda import check, driver

    def describe(index: int) -> Gpu:
        device, attribute = check(driver.cuDeviceGet(index)), driver.CUdevice_attribute
        major, minor = (
            check(driver.cuDeviceGetAttribute(part, device))
            for part in (
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        name = check(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
        return Gpu(index, name, (major, minor), check(driver.cuDeviceTotalMem(device)))

    return [describe(index) for index in range(check(driver.cuDeviceGetCount()))]
