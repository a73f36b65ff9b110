"""Whether this MXNet has TensorRT built in, and can use it here."""

from mxtrt.graph.execute import import_mxnet, mxnet_problem, mxnet_version

_RELEASES = range(10500, 11000)


def has_native_tensorrt() -> bool:
    """Whether MXNet imports and was built with TensorRT. Never raises, and prints nothing.

    It asks what was compiled in. Trying the route proves nothing: most releases without TensorRT
    accept the calls and hand back a plain graph.
    """
    try:
        mx = import_mxnet()
        from mxnet.runtime import Features

        return bool(Features().is_enabled("TENSORRT")) and hasattr(mx.sym._internal, "_TensorRT")
    except Exception:  # No MXNet, or a release that cannot list its features.
        return False


def native_problem(device: int = 0) -> str | None:
    """Why the built-in route cannot run on GPU `device`, or None if it can."""
    if problem := mxnet_problem():
        return problem
    mx = import_mxnet()
    name = f"MXNet {mx.__version__}"
    if mxnet_version() not in _RELEASES:
        return f"{name} is outside 1.5 to 1.9, the releases whose TensorRT route mxtrt drives"
    if not has_native_tensorrt():
        return f"{name} was built without TensorRT"
    try:
        count = mx.context.num_gpus()
    except mx.MXNetError:
        return f"{name} cannot use the NVIDIA driver"
    return None if 0 <= device < count else f"{name} sees {count} GPU(s), so no GPU {device}"
