"""The little that a build must know about the caller's GPU. TensorRT-RTX builds with none."""

from collections.abc import Callable


def current_capability() -> tuple[int, int] | None:
    """The compute capability of this thread's GPU, or of GPU 0."""
    try:
        from cuda.core import Device

        major, minor = Device().compute_capability
    except Exception:  # no CUDA packages, no driver or no GPU
        return None
    return major, minor


def context_setter() -> Callable[[], object]:
    """A function that makes this thread's CUDA context, if it has one, current in another."""
    try:
        from cuda.bindings import driver

        status, context = driver.cuCtxGetCurrent()
    except Exception:  # no CUDA packages, or no driver
        return lambda: None
    return lambda: status == driver.CUresult.CUDA_SUCCESS and driver.cuCtxSetCurrent(context)
