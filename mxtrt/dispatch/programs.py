"""Fetches or compiles the program for one set of ranges and settings.

A warm start must not wait for onnx or onnxruntime to import, so the compiler is imported late.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from mxtrt.dispatch.build import Build, Findings, start_runner
from mxtrt.dispatch.target import Target
from mxtrt.engine.cache import Cache, content_key
from mxtrt.engine.library import is_rtx
from mxtrt.errors import ModelFileError, warn
from mxtrt.graph.core import Graph
from mxtrt.program import Program
from mxtrt.shapes import Ranges

if TYPE_CHECKING:
    from mxtrt.compiler import Converted


@dataclass
class Programs:
    """The programs for one set of ranges, which differ in the settings that verification tries.

    `key` names them in the cache, and `kernels_key` the kernels that TensorRT compiles for them.
    """

    graph: Graph
    ranges: Ranges
    precision: str
    target: Target
    cache: Cache
    key: str
    kernels_key: str
    compiled: bool = False
    _known: dict[str, Program] = field(default_factory=dict)

    @cached_property
    def converted(self) -> "Converted":
        from mxtrt.compiler import convert

        loops = self.target.gpu is None or not is_rtx()
        return convert(self.graph, self.ranges, fallback=True, loops=loops)

    def remember(self, findings: Findings, program: Program) -> None:
        self._known[self._key(findings)] = program

    def start(self, findings: Findings) -> Build:
        key = self._key(findings)
        if program := self._known.get(key) or self._cached(key):
            try:
                return self._started(program, findings)
            except ModelFileError as error:  # such as a plan for other kinds of GPU
                warn(f"rebuilding from the graph, because {str(error).splitlines()[0]}")
        return self._started(self._compile(findings, key), findings)

    def _started(self, program: Program, findings: Findings) -> Build:
        runner = start_runner(program, self.target, self.cache, self.kernels_key, findings.limits)
        return Build(program, runner, self.precision, findings)

    def _key(self, findings: Findings) -> str:
        return content_key(self.key, repr((findings.fp32_nodes, findings.products)))

    def _cached(self, key: str) -> Program | None:
        entry = self.cache.get(key)
        return Program.unpack(*entry) if entry else None

    def _compile(self, findings: Findings, key: str) -> Program:
        from mxtrt.compiler import assemble, plan_builder

        self.compiled = True
        converted = self.converted.in_precision(self.precision, findings.fp32_nodes)
        if self.target.gpu is None:
            return assemble(converted, None)
        from mxtrt.runtime.cuda import context

        with context(self.target.gpu.index):
            program = assemble(converted, plan_builder(self.cache, findings.products))
        self.cache.put(key, *program.pack())
        return program
