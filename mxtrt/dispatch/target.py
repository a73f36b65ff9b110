"""Where a model runs, from `ctx` and `backend`."""

import re
from dataclasses import dataclass
from typing import Any

from mxtrt.engine.library import describe, is_rtx
from mxtrt.errors import BuildError, DeviceError, InputError
from mxtrt.runtime.devices import Gpu, gpu_problem, list_gpus

BACKENDS = ("auto", "native", "tensorrt", "cpu")


@dataclass(frozen=True)
class Target:
    """TensorRT on `gpu`, or ONNX Runtime where that is None. `unwanted` says why, if it was a GPU
    that the caller expected."""

    gpu: Gpu | None
    unwanted: str | None = None

    @property
    def engine_kind(self) -> str:
        return engine_kind(self.gpu) if self.gpu else "ONNX Runtime"

    @property
    def device(self) -> str:
        return f"cuda:{self.gpu.index} ({self.gpu.name})" if self.gpu else "cpu"


def engine_kind(gpu: Gpu | None) -> str:
    """What a plan is tied to: the TensorRT that built it and, unless that is RTX, the GPU."""
    return describe() if is_rtx() or not gpu else f"{describe()} on {gpu.name}"


def parse_ctx(ctx: Any) -> int | None:
    """The index of the GPU that `ctx` names, or None for the CPU."""
    text = str(ctx[0] if isinstance(ctx, (list, tuple)) and len(ctx) == 1 else ctx)
    found = re.fullmatch(r"(cpu|cpu_pinned|cpu_shared|gpu|cuda)(?::(\d{1,9})|\((\d{1,9})\))?", text)
    if not found:
        raise InputError(f"ctx={ctx!r} names no one device; pass mx.gpu(0), 'cuda:0' or 'cpu'")
    return None if text.startswith("cpu") else int(found[2] or found[3] or 0)


def wanted_gpu(ctx: Any, backend: str) -> int | None:
    if backend not in BACKENDS:
        raise InputError(f"backend={backend!r} is not known; choose from {', '.join(BACKENDS)}")
    index = (None if backend == "cpu" else 0) if ctx is None else parse_ctx(ctx)
    if backend != "auto" and (index is None) != (backend == "cpu"):
        raise InputError(f"backend={backend!r} cannot run on ctx={ctx!r}; leave one of them out")
    return index


def choose_target(ctx: Any, backend: str) -> Target:
    """A GPU that was asked for, by `ctx` or by `backend`, and cannot be used is an error."""
    index = wanted_gpu(ctx, backend)
    if index is None:
        return Target(None)
    problem = gpu_problem(index) or _tensorrt_problem()
    if not problem:
        return Target(list_gpus()[index])
    if ctx is None and backend == "auto":
        return Target(None, problem)
    raise DeviceError(
        f"cannot run on GPU {index}: {problem}. Run `mxtrt doctor`, or pass ctx='cpu'"
    )


def _tensorrt_problem() -> str | None:
    try:
        describe()
    except BuildError as error:
        return str(error)
    return None
