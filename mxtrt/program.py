"""A compiled model as plain data: segments that run in order over named buffers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mxtrt.errors import InputError
from mxtrt.shapes import Ranges, ShapeRange

# The kinds of segment. The last three are also the kinds of the ops that become them.
ENGINE, ONNX = "engine", "onnx"
SELECT, SUPPRESS, MXNET = "select", "suppress", "mxnet"
KERNELS = (SELECT, SUPPRESS)

# How finely fp32 is multiplied, the fastest first: to 11 bits, to 16, or as good as in full.
TF32, BF16X3, EXACT = "TF32", "bf16x3", "exact"

Blob = bytes | memoryview


def check_precision(precision: str) -> None:
    if precision not in ("fp32", "fp16"):
        raise InputError(f"precision={precision!r} is not known; pass 'fp32' or 'fp16'")


@dataclass(frozen=True)
class Segment:
    """`payload` is a TensorRT plan, an ONNX model, or the weights of an MXNet node."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any] = field(default_factory=dict)
    payload: Blob = field(default=b"", repr=False)


@dataclass(frozen=True)
class Program:
    ranges: Ranges
    input_types: dict[str, str]
    outputs: list[str]
    conversions: list[tuple[int, str]]  # outputs whose type in MXNet is not that of their buffer
    segments: list[Segment]
    rewrites: list[str] = field(default_factory=list)
    uses_fp16: bool = False

    def pack(self, prefix: str = "") -> tuple[dict[str, Any], dict[str, Blob]]:
        """A JSON description, and the segments' payloads under `prefix` and their index."""
        segments = [{k: v for k, v in vars(s).items() if k != "payload"} for s in self.segments]
        payloads = {f"{prefix}{i}": segment.payload for i, segment in enumerate(self.segments)}
        return {**vars(self), "segments": segments}, payloads

    @classmethod
    def unpack(
        cls, description: Mapping[str, Any], blobs: Mapping[str, Blob], prefix: str = ""
    ) -> Program:
        ranges = {n: ShapeRange(*map(tuple, r)) for n, r in description["ranges"].items()}
        segments = [
            Segment(**segment, payload=blobs[f"{prefix}{i}"])
            for i, segment in enumerate(description["segments"])
        ]
        return cls(**{**description, "ranges": ranges, "segments": segments})
