"""What a saved model holds. docs/saved-format.md describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from mxtrt.dispatch.build import Findings
from mxtrt.dispatch.factory import Stored
from mxtrt.errors import ModelFileError
from mxtrt.graph.params import dump_params, parse_params
from mxtrt.graph.symbol_json import dump_symbol, parse_symbol
from mxtrt.prepared import Prepared, Signature
from mxtrt.program import Blob, Program
from mxtrt.shapes import ShapeRange
from mxtrt.version import __version__


@dataclass(frozen=True)
class Saved:
    """`engine_kind` and `gpu` say what the `builds` were made with, and verified on."""

    prepared: Prepared
    precision: str
    builds: Sequence[Stored] = ()
    engine_kind: str = ""
    gpu: str = ""
    version: str = __version__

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
                if manifest["mxtrt"] == __version__
            ]
            origin = manifest["engine_kind"], manifest["gpu"], manifest["mxtrt"]
            return cls(Prepared(graph, signature, limits), manifest["precision"], builds, *origin)
        except (KeyError, TypeError, AttributeError) as error:
            raise ModelFileError(
                f"{name} is not a model that model.save() wrote ({error!r}); save it again"
            ) from None
