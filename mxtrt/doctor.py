"""What is installed, whether it fits together, and the command that mends each problem."""

import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

from mxtrt.engine import library
from mxtrt.engine.library import HOPPER, RTX, RTX_GPUS, STANDARD, release
from mxtrt.errors import BuildError
from mxtrt.graph.execute import import_mxnet, mxnet_problem
from mxtrt.native.detect import native_problem
from mxtrt.runtime.devices import Gpu, driver_version, gpu_problem, list_gpus

_PACKAGES = re.compile(
    r"mxnet(-cu\d+)?(-?mkl)?|tensorrt(-rtx)?(-cu\d+)?(-libs|-bindings)?"
    r"|cuda-(bindings|core)|nvidia-cuda-nvrtc(-cu\d+)?"
)
_FEATURES = ("CUDA", "CUDNN", "TENSORRT", "MKLDNN")
_SYSTEM_LIBRARIES = {"libgomp": "libgomp1", "libquadmath": "libquadmath0"}

_PASCAL, _VOLTA, _TURING = (6, 0), (7, 0), (7, 5)
_FIRST_DRIVER = {12: 525, 13: 580}


@dataclass(frozen=True)
class Facts:
    """What `gather` finds. Each `*_problem` says why that thing cannot be used."""

    python: str
    numpy: str
    packages: dict[str, str]
    jetson: bool = False
    mxnet: str | None = None
    mxnet_features: tuple[str, ...] = ()
    mxnet_problem: str | None = None
    native_problem: str | None = None
    flavour: str | None = None
    tensorrt: str | None = None
    tensorrt_problem: str | None = None
    driver: int | None = None  # the newest CUDA that it supports, such as 13000
    gpus: tuple[Gpu, ...] = ()
    gpu_problem: str | None = None


@dataclass(frozen=True)
class Problem:
    what: str
    command: str


@dataclass(frozen=True)
class Diagnosis:
    """`route` is what `accelerate` tries first: "native", "tensorrt" or "cpu"."""

    facts: Facts
    route: str
    reason: str
    problems: tuple[Problem, ...]

    def __str__(self) -> str:
        facts = self.facts
        features = ", ".join(facts.mxnet_features) or "CPU only"
        rows = [
            ("Python", f"{facts.python}, NumPy {facts.numpy}"),
            ("MXNet", facts.mxnet_problem or f"{facts.mxnet} ({features})"),
            ("TensorRT", facts.tensorrt_problem or f"{facts.flavour} {facts.tensorrt}"),
            ("Driver", f"up to CUDA {_cuda(facts.driver)}" if facts.driver else facts.gpu_problem),
            *((f"GPU {gpu.index}", f"{_name(gpu)}, {gpu.memory >> 20} MiB") for gpu in facts.gpus),
            ("Route", f"{self.route}: {self.reason}"),
        ]
        parts = ["\n".join(f"{label:<10}{text}" for label, text in rows)]
        parts += [f"Problem: {p.what}\n    {p.command}" for p in self.problems]
        if any('".[' in problem.command for problem in self.problems):
            parts.append('Run a command with ".[...]" in your clone of mxtrt.')
        return "\n\n".join(parts if self.problems else [*parts, "No problems found."])


def diagnose() -> Diagnosis:
    """Examines this environment. It changes nothing."""
    return judge(gather())


def gather() -> Facts:
    names = ((d.metadata["Name"] or "", d) for d in reversed(list(metadata.distributions())))
    packages = {name.lower().replace("_", "-"): d.version for name, d in names}
    try:
        flavour, version, tensorrt_problem = library.flavour(), library.tensorrt().__version__, None
    except BuildError as error:
        flavour, version, tensorrt_problem = None, None, str(error).partition(". ")[0]
    problem = mxnet_problem()
    return Facts(
        python=platform.python_version(),
        numpy=np.__version__,
        packages={name: packages[name] for name in sorted(filter(_PACKAGES.fullmatch, packages))},
        jetson=Path("/etc/nv_tegra_release").exists(),
        mxnet=None if problem else import_mxnet().__version__,
        mxnet_features=() if problem else _mxnet_features(),
        mxnet_problem=problem,
        native_problem=native_problem(),
        flavour=flavour,
        tensorrt=version,
        tensorrt_problem=tensorrt_problem,
        driver=driver_version(),
        gpus=tuple(list_gpus()),
        gpu_problem=gpu_problem(),
    )


def judge(facts: Facts) -> Diagnosis:
    """The route and the problems that follow from `facts`, for GPU 0."""
    if facts.mxnet and not facts.native_problem:
        route, reason = "native", "this MXNet was built with TensorRT"
    elif not facts.gpus:
        route, reason = "cpu", "there is no usable GPU"
    elif facts.tensorrt:
        route, reason = "tensorrt", f"through ONNX, since {facts.native_problem}"
    else:
        route, reason = "cpu", "there is no usable TensorRT"
    return Diagnosis(facts, route, reason, (*_mxnet_problems(facts), *_gpu_problems(facts)))


def _mxnet_features() -> tuple[str, ...]:
    try:
        from mxnet.runtime import feature_list
    except ImportError:  # before MXNet 1.5
        return ()
    return tuple(f.name for f in feature_list() if f.enabled and f.name in _FEATURES)


def _mxnet_problems(facts: Facts) -> Iterator[Problem]:
    wheels = _installed(facts, "mxnet")
    if not facts.mxnet_problem or (not wheels and "not installed" in facts.mxnet_problem):
        return
    optional = "mxtrt reads model files without MXNet"
    reinstall = _replace(wheels, 'pip install ".[mxnet]"')
    if release(facts.python) > (3, 11):
        yield Problem(
            f"MXNet needs NumPy below 1.24, which has no wheels for Python {facts.python}; "
            f"{optional}. To use MXNet itself, make a Python 3.11 environment:",
            'python3.11 -m venv venv-mxnet && venv-mxnet/bin/pip install ".[mxnet]"',
        )
    elif missing := re.search(r"(([\w+-]+)\.so[.\d]*): cannot open", facts.mxnet_problem):
        what = f"MXNet needs {missing[1]}, which is not on the library path; {optional}."
        if missing[2] in _SYSTEM_LIBRARIES:
            yield Problem(what, f"sudo apt install {_SYSTEM_LIBRARIES[missing[2]]}")
        else:
            yield Problem(f"{what} Its CPU build is enough, even to run on the GPU:", reinstall)
    elif release(facts.numpy) >= (1, 24):
        what = f"MXNet does not import with NumPy {facts.numpy}; {optional}."
        yield Problem(what, 'pip install "numpy<1.24" onnx onnxruntime')
    else:
        yield Problem(f"{facts.mxnet_problem}; {optional}.", reinstall)


def _gpu_problems(facts: Facts) -> Iterator[Problem]:
    if not facts.gpus:
        what = f"No GPU can be used: {facts.gpu_problem}."
        if "cuda-bindings" not in facts.packages:
            yield Problem(what, _install(facts))
        else:
            hint = (
                "Install NVIDIA's driver, or start the container with --gpus all, until this lists"
            )
            yield Problem(f"{what} {hint} the GPU:", "nvidia-smi")
        return
    gpu = facts.gpus[0]
    if gpu.capability < _PASCAL or (facts.jetson and _driver_major(facts) < 12):
        yield Problem(
            f"{_name(gpu)} is tied to a TensorRT or CUDA that is too old for mxtrt to drive. "
            "Export the model, and build it with that TensorRT's own trtexec:",
            "mxtrt export MODEL -o model.onnx --opset 11",
        )
    elif _driver_major(facts) < 12:
        yield Problem(
            f"The driver supports CUDA {_cuda(facts.driver or 0)}, and mxtrt needs CUDA 12: "
            f"driver {_FIRST_DRIVER[12]} or newer. On Ubuntu:",
            "sudo ubuntu-drivers install",
        )
    elif misfits := list(_misfits(facts, gpu)):
        yield Problem(" ".join(misfits), _install(facts))


def _misfits(facts: Facts, gpu: Gpu) -> Iterator[str]:
    """What is wrong with the installed TensorRT and CUDA packages. One command mends it all."""
    version, named = release(facts.tensorrt or ""), f"{facts.flavour} {facts.tensorrt}"
    if facts.tensorrt_problem:
        yield f"{facts.tensorrt_problem}."
    elif facts.flavour == RTX and gpu.capability not in RTX_GPUS:
        refuses = gpu.capability == HOPPER and version >= (1, 7)
        outcome = "refuses to load an engine on it" if refuses else "may not run on it"
        yield f"{named} does not support {_name(gpu)}, and {outcome}; standard TensorRT does."
    elif facts.flavour == STANDARD and gpu.capability < _oldest_gpu(version):
        yield f"{named} no longer supports {_name(gpu)}."

    needs_13 = [
        name
        for name, number in facts.packages.items()
        if name.endswith("-cu13") or ("cuda-" in name and release(number) >= (13,))
    ]
    if needs_13 and _driver_major(facts) < 13:
        yield (
            f"The driver supports CUDA {_cuda(facts.driver or 0)}, too old for "
            f"{', '.join(needs_13)}: CUDA 13 needs driver {_FIRST_DRIVER[13]} or newer."
        )
    elif needs_13 and gpu.capability < _TURING:
        yield f"CUDA 13 ({', '.join(needs_13)}) and its NVRTC do not support {_name(gpu)}."
    if facts.tensorrt and not ("cuda-core" in facts.packages and _installed(facts, "nvidia-cuda")):
        yield "cuda-core or NVRTC is missing, so mxtrt's own kernels cannot be compiled."


def _oldest_gpu(version: tuple[int, ...]) -> tuple[int, int]:
    return _PASCAL if version < (9,) else _VOLTA if version <= (10, 4) else _TURING


def _install(facts: Facts) -> str:
    """The command that leaves this machine with packages that suit its GPU and driver."""
    capability = facts.gpus[0].capability if facts.gpus else _TURING
    old = capability < _TURING or (_driver_major(facts) == 12 if facts.gpus else facts.jetson)
    cuda, suffix = ("cu12", "-cu12") if old else ("cu13", "")
    if facts.jetson:  # TensorRT comes with JetPack, and not from pip
        return f'sudo apt install python3-libnvinfer && pip install ".[{cuda}]"'
    if facts.flavour == STANDARD and not _installed(facts, "tensorrt"):
        wanted = f'".[{cuda}]"'  # TensorRT came with the system or the container
    else:
        rtx = facts.flavour == RTX and capability in RTX_GPUS
        wanted = f'".[{"rtx" if rtx else "tensorrt"}{suffix}]"'
    if capability < _TURING:
        last = "tensorrt==8.6.1.post1" if capability < _VOLTA else "tensorrt-cu12==10.4.0"
        wanted = f'".[cu12]" {last}'
    # The CUDA 12 and 13 wheels of TensorRT share their folders, so the old ones go first.
    stale = _installed(facts, "tensorrt")
    if old and "nvidia-cuda-nvrtc" in facts.packages:
        stale.append("nvidia-cuda-nvrtc")
    return _replace(stale, f"pip install {wanted}")


def _replace(packages: list[str], install: str) -> str:
    return f"pip uninstall -y {' '.join(packages)} && {install}" if packages else install


def _installed(facts: Facts, prefix: str) -> list[str]:
    return [name for name in facts.packages if name.startswith(prefix)]


def _driver_major(facts: Facts) -> int:
    return (facts.driver or 0) // 1000


def _cuda(driver: int) -> str:
    return f"{driver // 1000}.{driver % 1000 // 10}"


def _name(gpu: Gpu) -> str:
    return "{} (compute capability {}.{})".format(gpu.name, *gpu.capability)
