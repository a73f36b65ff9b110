"""What a saved model holds. docs/saved-format.md describes it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from mxtrt.dispatch.build import Findings
from mxtrt.dispatch.factory import Stored
from mxtrt.dispatch.routes import Settings
from mxtrt.dispatch.target import Target, choose_target
from mxtrt.engine.archive import read_archive
from mxtrt.engine.cache import open_cache
from mxtrt.errors import ModelFileError, warn
from mxtrt.files import PathLike
from mxtrt.graph.params import dump_params, parse_params
from mxtrt.graph.symbol_json import dump_symbol, parse_symbol
from mxtrt.prepared import Prepared, Signature
from mxtrt.program import Blob, Program
from mxtrt.shapes import ShapeRange, ShapesArgument, parse_shapes
from mxtrt.version import revision


@dataclass(frozen=True)
class Saved:
    """`engine_kind` and `gpu` say what the `builds` were made with, and verified on."""

    prepared: Prepared
    precision: str
    builds: Sequence[Stored] = ()
    engine_kind: str = ""
    gpu: str = ""
    version: str = field(default_factory=revision)

    def pack(self) -> tuple[dict[str, Any], dict[str, Blob]]:
        graph = self.prepared.graph
        blobs: dict[str, Blob] = {
            "symbol.json": dump_symbol(graph).encode(),
            "weights.params": dump_params(graph.params),
        }
        builds = []
        for index, build in enumerate(self.builds):
            program, payloads = build.program.pack(f"build{index}/segment")
            builds.append({**vars(build), "program": program, "findings": asdict(build.findings)})
            blobs |= payloads
        manifest = {
            "mxtrt": self.version,
            "signature": asdict(self.prepared.signature),
            "shapes": self.prepared.limits,
            "precision": self.precision,
            "engine_kind": self.engine_kind,
            "gpu": self.gpu,
            "builds": builds,
        }
        return manifest, blobs

    @classmethod
    def unpack(cls, manifest: Mapping[str, Any], blobs: Mapping[str, Blob], name: str) -> "Saved":
        """Engines are kept only for the release that made them: the graph is what lasts."""
        try:
            signature = Signature(**manifest["signature"])
            graph = parse_symbol(bytes(blobs["symbol.json"]), name)
            graph = graph.with_params(parse_params(blobs["weights.params"], name))
            graph = replace(graph, output_names=tuple(signature.output_names))
            limits = {n: ShapeRange(*map(tuple, r)) for n, r in manifest["shapes"].items()}
            builds = [
                Stored(
                    Program.unpack(build["program"], blobs, f"build{index}/segment"),
                    build["precision"],
                    Findings(**build["findings"]),
                    build["for_chunks"],
                )
                for index, build in enumerate(manifest["builds"])
                if manifest["mxtrt"] == revision()
            ]
            origin = manifest["engine_kind"], manifest["gpu"], manifest["mxtrt"]
            return cls(Prepared(graph, signature, limits), manifest["precision"], builds, *origin)
        except (KeyError, TypeError, AttributeError) as error:
            raise ModelFileError(
                f"{name} is not a model that model.save() wrote ({error!r}); save it again"
            ) from None


def restore(
    source: PathLike | bytes,
    ctx: Any = None,
    cache: bool | PathLike = True,
    verify: bool = True,
    shapes: ShapesArgument | None = None,
    precision: str | None = None,
) -> tuple[Prepared, Settings]:
    """A saved model, with those of its builds that suit this machine. Arguments are `load`'s."""
    name = "the saved model" if isinstance(source, bytes) else os.fspath(source)
    saved = Saved.unpack(*read_archive(source), name)
    limits = saved.prepared.limits if shapes is None else parse_shapes(shapes)
    saved.prepared.signature.check_names(limits)
    limits = {n: limits[n] for n in saved.prepared.signature.input_types if n in limits}
    precision = precision or saved.precision
    is_as_saved = (limits, precision) == (saved.prepared.limits, saved.precision)
    builds = _fitting(saved, name, choose_target(ctx, "auto")) if is_as_saved else []
    options = precision, ctx, "auto", open_cache(cache), verify
    settings = Settings(limits, *options, onnx_only="a saved model", stored=builds)
    return replace(saved.prepared, limits=limits), settings


def _fitting(saved: Saved, name: str, target: Target) -> Sequence[Stored]:
    if not target.gpu or not saved.engine_kind:
        return []
    if (saved.engine_kind, saved.version) != (target.engine_kind, revision()):
        warn(
            f"{name} has engines from {saved.engine_kind} and mxtrt {saved.version}, and this is "
            f"{target.engine_kind} and mxtrt {revision()}; rebuilding from its graph"
        )
        return []
    if saved.gpu == target.gpu.name:
        return saved.builds
    # What was verified on one GPU says little of another.
    return [replace(build, findings=build.findings.unverified()) for build in saved.builds]
