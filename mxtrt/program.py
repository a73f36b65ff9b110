"""A compiled model as plain data: segments that run in order over named buffers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from mxtrt.shapes import Ranges, ShapeRange

# The kinds of segment. The last three are also the kinds of the ops that become them.
ENGINE, ONNX = "engine", "onnx"
SELECT, SUPPRESS, MXNET = "select", "suppress", "mxnet"
KERNELS = (SELECT, SUPPRESS)

Blob = bytes | memoryview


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
    output_types: list[str]  # as MXNet has them, which may be narrower or wider than the buffers
    segments: list[Segment]
    rewrites: list[str] = field(default_factory=list)
    uses_fp16: bool = False

    def pack(self) -> tuple[dict[str, Any], list[Blob]]:
        """A JSON description, and the segments' payloads."""
        bare = replace(self, segments=[replace(s, payload=b"") for s in self.segments])
        description = asdict(bare)
        for segment in description["segments"]:
            del segment["payload"]
        return description, [segment.payload for segment in self.segments]

    @classmethod
    def unpack(cls, description: Mapping[str, Any], payloads: list[Blob]) -> Program:
        ranges = {n: ShapeRange(*map(tuple, r)) for n, r in description["ranges"].items()}
        segments = [Segment(**s, payload=p) for s, p in zip(description["segments"], payloads)]
        return cls(**{**description, "ranges": ranges, "segments": segments})
