"""`mxtrt.repair`, from files to files."""

import re
from dataclasses import dataclass
from pathlib import Path

from mxtrt.errors import warn
from mxtrt.files import atomic_write
from mxtrt.graph.files import SYMBOL_SUFFIX
from mxtrt.graph.params import dump_params, prefixed_params
from mxtrt.graph.symbol_json import dump_symbol
from mxtrt.native.repair import repair_graph
from mxtrt.tools.request import Request
from mxtrt.tools.text import counted, headed


@dataclass(frozen=True)
class Repaired:
    files: list[str]
    changes: list[str]
    subgraphs: int
    layers_inside: int
    layers: int

    def __str__(self) -> str:
        expected = (
            f"{counted(self.subgraphs, 'TensorRT subgraph')}, with {self.layers_inside} of the "
            f"{self.layers} convolutions and fully connected layers"
        )
        changes = self.changes or ["none: MXNet's partitioner survives this graph as it is"]
        return headed({"changes": changes, "expect": [expected], "wrote": self.files})


def checkpoint_files(request: Request, prefix: Path) -> tuple[Path, Path]:
    """The symbol and the weights to write, which keep the epoch of those read."""
    stem = str(prefix / request.name if prefix.is_dir() else prefix).removesuffix(SYMBOL_SUFFIX)
    epoch = re.search(r"-\d+\.params$", request.files[-1].name)
    return Path(stem + SYMBOL_SUFFIX), Path(stem + (epoch[0] if epoch else "-0000.params"))


def repair_files(request: Request, symbol: Path, params: Path) -> Repaired:
    repair = repair_graph(request.source.graph)
    graph = repair.graph
    if graph.params and not request.source.graph.params:
        warn(f"no weights were found, so {params} holds only the new ones; load it with your own")
    with atomic_write(symbol) as symbol_file:
        symbol_file.write(dump_symbol(graph).encode())
        if graph.params:
            with atomic_write(params) as params_file:
                params_file.write(dump_params(prefixed_params(graph)))
    files = [str(symbol), str(params)] if graph.params else [str(symbol)]
    return Repaired(files, repair.changes, repair.subgraphs, repair.layers_inside, repair.layers)
