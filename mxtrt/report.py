"""What a model is, and how it runs."""

from dataclasses import dataclass, field

from mxtrt.html import card


@dataclass(frozen=True)
class SegmentReport:
    """`kind` is engine, onnx, select, suppress or mxnet."""

    kind: str
    detail: str


@dataclass(frozen=True)
class Report:
    """From `shapes` on, the fields describe the build that ran last, and are empty before one.

    `error` is the relative error against the plain fp32 graph, and `mxnet_error` that of the plain
    graph against MXNet. `verified_on` is "real input" or "made-up input". `products` says how
    finely a GPU multiplies in fp32: "TF32", "bf16x3" or "exact".
    """

    backend: str
    reason: str
    device: str
    library: str
    precision: str
    builds: int = 0
    shapes: dict[str, str] = field(default_factory=dict)
    segments: list[SegmentReport] = field(default_factory=list)
    rewrites: list[str] = field(default_factory=list)
    fp32_nodes: list[str] = field(default_factory=list)
    products: str | None = None
    references: list[str] = field(default_factory=list)
    verified_on: str | None = None
    error: float | None = None
    mxnet_error: float | None = None
    build_seconds: float | None = None
    from_cache: bool = False
    latency_ms: float | None = None

    def rows(self) -> list[tuple[str, list[str]]]:
        """Each heading that has something to say, with its lines."""
        checks = [
            f"{error:.1e} against {reference}, on {self.verified_on}"
            for error, reference in zip((self.error, self.mxnet_error), self.references)
        ]
        how = "loaded" if self.from_cache else "built"
        products = f" (with {self.products} products)" if self.products else ""
        rows = {
            "route": [f"{self.backend}: {self.reason}"],
            "device": [f"{self.device}, {self.library}"],
            "precision": [self.precision + products],
            "kept in fp32": [", ".join(self.fp32_nodes)] if self.fp32_nodes else [],
            "inputs": [f"{name} {shape}" for name, shape in self.shapes.items()],
            "segments": [f"{segment.kind}: {segment.detail}" for segment in self.segments],
            "rewrites": self.rewrites,
            "error": checks or (["not verified"] if self.builds else []),
            "build": [
                f"{how} in {self.build_seconds:.1f} s" if self.builds else "at the first call"
            ],
            "last call": [] if self.latency_ms is None else [f"{self.latency_ms:.3f} ms"],
        }
        return [(heading, lines) for heading, lines in rows.items() if lines]

    def _repr_html_(self) -> str:
        return card("mxtrt report", self.backend, self.rows())

    def __str__(self) -> str:
        return "\n".join(
            f"{'' if index else heading:14}{line}"
            for heading, lines in self.rows()
            for index, line in enumerate(lines)
        )
