"""Finding TensorRT, and hearing what it logs."""

import importlib
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

from mxtrt.errors import BuildError

STANDARD, RTX = "TensorRT", "TensorRT-RTX"
RTX_GPUS = ((7, 5), (8, 6), (8, 9), (12, 0), (12, 1))  # the compute capabilities that it supports
HOPPER = (9, 0)
_MODULES = {"tensorrt": STANDARD, "tensorrt_rtx": RTX}
_OLDEST = (8, 6)
NEEDS_GPU = "It needs a supported GPU and a recent driver; run `mxtrt doctor`"

_log = logging.getLogger(__name__)
# TensorRT's errors reach the caller inside exceptions, so by default they are not printed too.
_log.addHandler(logging.NullHandler())

_lock = threading.Lock()
_collectors: dict[int, tuple[int, list[str]]] = {}


@cache
def tensorrt() -> ModuleType:
    """Standard TensorRT's module where it is usable, else TensorRT-RTX's."""
    problems = []
    for name, flavour in _MODULES.items():
        try:
            module = importlib.import_module(name)
            version = module.__version__
        except Exception as error:
            if not (isinstance(error, ModuleNotFoundError) and error.name == name):
                problems.append(
                    f"{flavour} is installed, but `import {name}` fails: {error}. "
                    "Reinstall it; `mxtrt doctor` gives the command"
                )
            continue
        if flavour == RTX or release(version) >= _OLDEST:
            return module
        problems.append(
            f"TensorRT {version} is older than 8.6, the oldest that mxtrt can drive. Upgrade it, "
            "or write a file for its trtexec with mxtrt.export_onnx(..., opset=13), "
            "or opset=11 for TensorRT 7"
        )
    raise BuildError(
        "\n".join(problems)
        or 'TensorRT is not installed. In mxtrt\'s folder, run `pip install ".[tensorrt]"`, or '
        '`pip install ".[rtx]"` for a GeForce RTX card; `mxtrt doctor` says which fits'
    )


def release(version: str) -> tuple[int, ...]:
    """The major and minor numbers of a version such as "10.3.0.26"."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def flavour() -> str:
    """`STANDARD` or `RTX`."""
    return _MODULES[tensorrt().__name__]


def is_rtx() -> bool:
    return flavour() == RTX


def describe() -> str:
    """The flavour and version in use: "TensorRT-RTX 1.4.0.76"."""
    return f"{flavour()} {tensorrt().__version__}"


def logger() -> Any:
    """The one ILogger that TensorRT allows in a process. It forwards to `logging`."""
    with _lock:
        return _make_logger()


@contextmanager
def collected_errors() -> Iterator[list[str]]:
    """A list that receives the errors that TensorRT logs for this thread during the block.

    TensorRT does not say whom its own worker threads work for, so an error from a thread that is
    not collecting goes to every open list.
    """
    lines: list[str] = []
    _collectors[id(lines)] = (threading.get_ident(), lines)
    try:
        yield lines
    finally:
        del _collectors[id(lines)]


def explain(summary: str, lines: list[str], advice: str) -> str:
    """An error message: what failed, TensorRT's own words, and the next step."""
    distinct = list(dict.fromkeys("\n".join(lines).splitlines()))
    # With no GPU, TensorRT follows every error with an unrelated one about the driver.
    telling = distinct[:1] + [line for line in distinct[1:] if "catchCudaError" not in line]
    return "\n".join([summary, *(f"  {line}" for line in telling[:20]), advice])


def ran_out_of_memory(lines: list[str]) -> bool:
    return any(re.search("out ?of ?memory", line, re.IGNORECASE) for line in lines)


@cache
def _make_logger() -> Any:
    trt = tensorrt()
    severities = trt.ILogger.Severity
    levels = {
        severities.INTERNAL_ERROR: logging.ERROR,
        severities.ERROR: logging.ERROR,
        severities.WARNING: logging.WARNING,
    }

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def log(self, severity: Any, message: str) -> None:
            level = levels.get(severity, logging.DEBUG)
            if level == logging.ERROR:
                _collect(message.strip())
            _log.log(level, "%s", message)

    instance = Logger()
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(instance, "")
    return instance


def _collect(line: str) -> None:
    collectors = _collectors.copy().values()
    own = [lines for thread, lines in collectors if thread == threading.get_ident()]
    for lines in own or [lines for _, lines in collectors]:
        lines.append(line)
