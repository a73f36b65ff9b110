"""Adds a model to a repository of Triton Inference Server."""

import os
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from google.protobuf.text_encoding import CEscape

from mxtrt.compiler import convert, sample_load
from mxtrt.dispatch.target import choose_target
from mxtrt.engine.library import is_rtx
from mxtrt.errors import InputError, ModelFileError
from mxtrt.export.semantics import OPSET
from mxtrt.files import atomic_write
from mxtrt.prepared import Prepared
from mxtrt.tools.request import Request
from mxtrt.tools.writing import Written, build_plan_file, export_file

ONNX_PLATFORM, PLAN_PLATFORM = "onnxruntime_onnx", "tensorrt_plan"
_CONFIG = "config.pbtxt"


@dataclass(frozen=True)
class Served:
    """`max_batch_size` is 0 where Triton may not batch requests."""

    name: str
    version: int
    platform: str
    max_batch_size: int
    batching: str
    model: Written

    def __str__(self) -> str:
        return f"{self.model}\nIt is version {self.version} of {self.name!r}, with {self.batching}."


def add_to_repository(request: Request, repository: Path, name: str | None, opset: int) -> Served:
    """A new model, or the next version of one with the same configuration. Nothing is replaced."""
    name = request.name if name is None else name
    if not name.strip() or not name.isprintable() or name[0] == "." or {*name} & {*"/\\"}:
        raise InputError(f"{name!r} cannot name a folder of the repository; pass another --name")
    prepared, folder = request.complete(), repository / name
    # Triton cannot load a plan of TensorRT-RTX.
    as_plan = opset == OPSET and choose_target(request.ctx, "auto").gpu and not is_rtx()
    platform = PLAN_PLATFORM if as_plan else ONNX_PLATFORM
    batch, batching = _batching(prepared)
    config = configuration(prepared, name, platform, batch).encode()
    version = _next_version(folder, config)

    staging = repository / f".mxtrt-{secrets.token_hex(8)}"
    staged = staging / str(version)
    try:
        if as_plan:
            written = build_plan_file(request, staged / "model.plan")
        else:
            written = export_file(request, staged / "model.onnx", opset)
        if (folder / _CONFIG).exists():
            staged.rename(folder / staged.name)
        else:
            with atomic_write(staging / _CONFIG) as file:
                file.write(config)
            staging.rename(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    written = replace(written, path=str(folder / staged.name / Path(written.path).name))
    return Served(name, version, platform, batch, batching, written)


def configuration(prepared: Prepared, name: str, platform: str, batch: int) -> str:
    """The text of config.pbtxt."""
    converted = convert(prepared.graph, prepared.limits)
    # Only the ONNX file casts its outputs back to MXNet's types.
    types = dict(converted.conversions) if platform == ONNX_PLATFORM else {}
    lines = [f"name: {_quoted(name)}", f'platform: "{platform}"', f"max_batch_size: {batch}"]
    for tensor, value in converted.network.inputs.items():
        lines.append(_tensor("input", tensor, value.dtype, value.extents[bool(batch) :]))
    for index, (tensor, value) in enumerate(converted.network.outputs.items()):
        dtype = np.dtype(types.get(index, value.dtype))
        lines.append(_tensor("output", tensor, dtype, value.extents[bool(batch) :]))
    return "\n".join([*lines, "dynamic_batching { }\n" if batch else ""])


def _batching(prepared: Prepared) -> tuple[int, str]:
    """The largest batch that Triton may form, and that in words."""
    limits = prepared.limits
    (low, high), *others = {(limit.min[0], limit.max[0]) for limit in limits.values()}
    if others or not low == 1 < high:
        return 0, "no dynamic batching: that needs one batch range from 1, as in data=1:8x..."
    if not sample_load(prepared.graph, {name: limit.opt[1:] for name, limit in limits.items()}):
        return 0, "no dynamic batching: the samples of a batch may affect each other"
    return high, f"dynamic batching up to {high}"


def _next_version(folder: Path, config: bytes) -> int:
    if not os.path.lexists(folder):
        return 1
    if not (folder / _CONFIG).is_file() or (folder / _CONFIG).read_bytes() != config:
        raise ModelFileError(
            f"{folder} exists, and its {_CONFIG} is not the one that this model needs. "
            "Nothing was changed; pass another --name, or move that folder away"
        )
    return 1 + max((int(p.name) for p in folder.iterdir() if p.name.isdecimal()), default=0)


def _tensor(role: str, name: str, dtype: np.dtype, extents: Sequence[object]) -> str:
    dims = [size if isinstance(size, int) else -1 for size in extents]
    shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"  # dims cannot be empty
    kind = dtype.name.replace("float", "fp").upper()
    return f"{role} {{ name: {_quoted(name)} data_type: TYPE_{kind} {shape} }}"


def _quoted(text: str) -> str:
    return f'"{CEscape(text.encode(), as_utf8=False)}"'
