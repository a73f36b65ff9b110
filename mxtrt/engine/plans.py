"""Loading a TensorRT plan, or saying why it does not fit."""

import re
import struct
from typing import Any, NamedTuple

from mxtrt.engine.library import (
    NEEDS_GPU,
    RTX,
    STANDARD,
    collected_errors,
    describe,
    explain,
    flavour,
    logger,
    ran_out_of_memory,
    tensorrt,
)
from mxtrt.errors import DeviceError, ModelFileError, MxtrtError

# NVIDIA does not document the header, so it explains a refusal and never causes one.
_HEADER = struct.Struct("<4s12xQ4B")
_FLAVOURS = {b"ftrt": STANDARD, b"vtrt": RTX}
_BEFORE_8_6 = b"ptrt"

_REBUILD = "Build it again on this machine, with `mxtrt build`"


class PlanHeader(NamedTuple):
    flavour: str
    version: str
    size: int


def looks_like_plan(head: bytes | memoryview) -> bool:
    """Whether a file that starts with these bytes, four or more, is a TensorRT plan."""
    return bytes(head[:4]) in (*_FLAVOURS, _BEFORE_8_6)


def plan_header(plan: bytes | memoryview) -> PlanHeader | None:
    """What built `plan`, where its header says. Needs neither TensorRT nor a GPU."""
    if len(plan) < _HEADER.size or bytes(plan[:4]) not in _FLAVOURS:
        return None
    magic, size, *version = _HEADER.unpack_from(plan)
    return PlanHeader(_FLAVOURS[magic], ".".join(map(str, version)), size)


def load_plan(plan: bytes | memoryview, label: str = "the plan") -> Any:
    """The ICudaEngine of `plan`, on the GPU whose CUDA context is current.

    Raises ModelFileError where another plan would help, and DeviceError where it would not.
    """
    if not looks_like_plan(plan):
        cause = "is not a TensorRT plan" if len(plan) else "is empty"
        raise ModelFileError(f"{label} {cause}. Make one from a model with `mxtrt build`")
    with collected_errors() as errors:
        try:
            runtime = tensorrt().Runtime(logger())
        except TypeError:  # how the bindings report a null pointer
            engine = None
        else:
            # The bindings keep the runtime alive for as long as the engine.
            engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        raise _refusal(plan, label, errors)
    return engine


def _refusal(plan: bytes | memoryview, label: str, errors: list[str]) -> MxtrtError:
    header = plan_header(plan)
    if plan[:4] == _BEFORE_8_6:
        return ModelFileError(
            f"{label} was built by a TensorRT older than 8.6, and this is {describe()}. {_REBUILD}"
        )
    if header is None or len(plan) < header.size:
        whole = f" of {header.size:,}" if header else ""
        return ModelFileError(
            f"{label} is cut short: it has {len(plan):,}{whole} bytes. Copy or build it again"
        )
    # Standard TensorRT's own version string may lack the build number, or end in ".post1".
    ours = list(filter(str.isdigit, tensorrt().__version__.split(".")))
    same_version = header.version.split(".")[: len(ours)] == ours
    if header.flavour != flavour() or not same_version:
        return ModelFileError(
            f"{label} was built by {header.flavour} {header.version}, and this is {describe()}. "
            f"A plan loads only in the version that built it. {_REBUILD}"
        )
    summary = f"{describe()} could not load {label}"
    if ran_out_of_memory(errors):
        return DeviceError(explain(summary, errors, "The GPU is out of memory; free some"))
    if errors and re.search("cuda (runtime|initialization)", errors[0], re.IGNORECASE):
        return DeviceError(explain(summary, errors, NEEDS_GPU))
    advice = f"It is damaged, or made for another GPU. {_REBUILD}, or run `mxtrt doctor`"
    return ModelFileError(explain(summary, errors, advice))
