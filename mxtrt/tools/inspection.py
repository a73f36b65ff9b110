"""A dry run: what a model holds and how it would be cut, found with no GPU and no TensorRT."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from onnx import ValueInfoProto, helper

from mxtrt.compiler import Converted, convert
from mxtrt.dispatch.describe import describe_segment
from mxtrt.engine.onnx_file import read_onnx
from mxtrt.engine.plans import plan_header
from mxtrt.errors import Blocker, StaticShapesOnly, UnsupportedGraphError
from mxtrt.export.dims import Unsupported
from mxtrt.export.partition import Part, partition
from mxtrt.export.protos import tensor_type
from mxtrt.graph.core import Graph, Node
from mxtrt.graph.outputs import select_outputs
from mxtrt.ops.inputs import live_nodes, roles
from mxtrt.ops.lower import input_type
from mxtrt.ops.registry import WEIGHTS, lowering_of
from mxtrt.program import ENGINE, Segment
from mxtrt.shapes import Ranges, ShapeRange
from mxtrt.tools.request import ONNX_FILE, PLAN, SAVED, Request, declared_shape
from mxtrt.tools.text import columns, counted, headed


@dataclass(frozen=True)
class Tensor:
    """`shape` is as the command line spells it, with ? for a size that is not fixed."""

    name: str
    dtype: str | None = None
    shape: str | None = None


@dataclass(frozen=True)
class Stage:
    """A segment, with the buffers that it reads and writes and the operators that it holds."""

    kind: str
    detail: str
    inputs: list[str]
    outputs: list[str]
    operators: dict[str, int]


@dataclass(frozen=True)
class Inspection:
    """`runs` is None where only a run with shapes and weights could tell."""

    model: str
    kind: str
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    parameters: int = 0
    operators: dict[str, int] = field(default_factory=dict)
    segments: list[Stage] = field(default_factory=list)
    rewrites: list[str] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    runs: bool | None = None
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        def tensors(listed: list[Tensor]) -> list[str]:
            return columns([(t.name, t.dtype or "", t.shape or "") for t in listed])

        tally = " ".join(f"{op}:{count}" for op, count in self.operators.items())
        clear = ["none"] if self.runs else []
        rows = {
            "model": [f"{self.model} ({self.kind})"],
            "inputs": tensors(self.inputs),
            "outputs": tensors(self.outputs),
            "weights": [counted(self.parameters, "value")] if self.parameters else [],
            "operators": textwrap.wrap(tally, 88, break_long_words=False),
            "segments": columns([(stage.kind, stage.detail) for stage in self.segments]),
            "rewrites": self.rewrites,
            "blockers": columns(self.blockers) or clear,
            "notes": self.notes,
        }
        return headed(rows)


def inspect_model(request: Request) -> Inspection:
    found = Inspection(request.name, request.kind)
    if request.kind == PLAN:
        with request.path.open("rb") as file:
            header = plan_header(file.read(64))
        builder = f"{header.flavour} {header.version}" if header else "a TensorRT before 8.6"
        return replace(found, notes=[f"It was built by {builder}; only that can read the rest."])
    if request.kind == ONNX_FILE:
        return _of_onnx(found, request)

    graph = request.source.graph
    if request.outputs:
        graph = select_outputs(graph, request.outputs)
    nodes = live_nodes(graph)
    found = replace(
        found,
        outputs=list(map(Tensor, graph.output_names)),
        parameters=sum(array.size for array in graph.params.values()),
        operators=_tally(node.op for node in nodes if not node.is_variable),
        blockers=list(_unknown_operators(nodes)),
        notes=[_engines_note(request)] if request.kind == SAVED else [],
    )
    weights = _weight_names(nodes) - request.shapes.keys()
    if weights and not graph.params and len(request.files) == 1:
        names = dict.fromkeys(n.name for n in nodes if n.is_variable and n.name not in weights)
        found = replace(found, inputs=_inputs(graph, names, request.shapes))
        return _noted(found, "No .params file was found, so only the operators were checked.")

    prepared = request.shaped()
    names = dict.fromkeys(prepared.signature.input_types)
    found = replace(found, inputs=_inputs(prepared.graph, names, prepared.limits))
    if unshaped := [name for name in names if name not in prepared.limits]:
        hint = f"For segments and output shapes, pass --shape {unshaped[0]}=DIMS."
        return _noted(found, f"Only the operators were checked. {hint}")
    return _dry_run(found, prepared.graph, prepared.limits)


def _dry_run(found: Inspection, graph: Graph, limits: Ranges) -> Inspection:
    try:
        converted = convert(graph, limits, fallback=True)
    except UnsupportedGraphError as error:
        fixed = {name: ShapeRange.exactly(limit.opt) for name, limit in limits.items()}
        if not isinstance(error, StaticShapesOnly) or fixed == limits:
            return replace(found, blockers=list(error.blockers), runs=False)
        names = ", ".join(blocker.name for blocker in error.blockers)
        note = f"Each shape needs a build of its own, because of {names}."
        return _dry_run(_noted(found, note), graph, fixed)
    if converted.fallbacks:
        found = _noted(found, "The blockers run in MXNet on the CPU, between the engines.")
    operators = {node.name: node.op for node in graph.nodes if not node.is_variable}
    return replace(
        found,
        outputs=_outputs(converted),
        segments=[_stage(part, operators) for part in partition(converted.network)],
        rewrites=converted.rewrites,
        blockers=converted.fallbacks,
        runs=True,
    )


def _outputs(converted: Converted) -> list[Tensor]:
    types = dict(converted.conversions)
    return [
        Tensor(name, types.get(index, value.dtype.name), _spelled(value.extents))
        for index, (name, value) in enumerate(converted.network.outputs.items())
    ]


def _stage(part: Part, operators: dict[str, str]) -> Stage:
    network, op = part.network, part.apart
    origins = dict.fromkeys(inner.origin for inner in network.ops)
    attrs = {**op.attrs, "node": op.origin} if op else {"nodes": len(origins)}
    segment = Segment(op.kind if op else ENGINE, list(network.inputs), list(network.outputs), attrs)
    held = _tally(operators[name] for name in origins if name in operators)
    detail = describe_segment(segment).detail
    return Stage(segment.kind, detail, segment.inputs, segment.outputs, held)


def _of_onnx(found: Inspection, request: Request) -> Inspection:
    def tensor(info: ValueInfoProto) -> Tensor:
        element, dims = tensor_type(info)
        dtype = helper.tensor_dtype_to_np_dtype(element).name if element else None
        given = request.shapes.get(info.name)
        return Tensor(info.name, dtype, str(given) if given else _spelled(dims or ()))

    graph = read_onnx(request.path).graph
    inputs, outputs = list(map(tensor, graph.input)), list(map(tensor, graph.output))
    operators = _tally(node.op_type for node in graph.node)
    ends = [t.name for t in inputs], [t.name for t in outputs]
    return replace(
        found,
        inputs=inputs,
        outputs=outputs,
        parameters=sum(math.prod(weight.dims) for weight in graph.initializer),
        operators=operators,
        segments=[Stage(ENGINE, counted(len(graph.node), "node"), *ends, operators)],
        notes=["Only TensorRT can tell what it refuses in an ONNX file: run `mxtrt build`."],
    )


def _unknown_operators(nodes: Iterable[Node]) -> Iterator[Blocker]:
    for node in nodes:
        try:
            if not node.is_variable:
                lowering_of(node).arguments(node)
        except Unsupported as reason:
            yield Blocker(node.name, node.op, str(reason))


def _weight_names(nodes: list[Node]) -> set[str]:
    """The variables in a weight's place, and those that Gluon marks as parameters."""
    placed = [edge.node for node in nodes for role, edge in roles(node) if role in WEIGHTS]
    marked = [node for node in nodes if "__lr_mult__" in node.attrs]
    return {node.name for node in (*placed, *marked) if node.is_variable}


def _inputs(graph: Graph, names: Iterable[str], limits: Ranges) -> list[Tensor]:
    def shape(name: str) -> str | None:
        declared = [size if size > 0 else None for size in declared_shape(graph.inputs[name])]
        return str(limits[name]) if name in limits else _spelled(declared)

    return [Tensor(name, input_type(graph.inputs[name]).name, shape(name)) for name in names]


def _engines_note(request: Request) -> str:
    saved = request.saved
    held = f"{counted(len(saved.builds), 'build')} for {saved.engine_kind}" if saved.builds else ""
    return f"Saved by mxtrt {saved.version} in {saved.precision}, with {held or 'no engines'}."


def _noted(found: Inspection, note: str) -> Inspection:
    return replace(found, notes=[*found.notes, note])


def _spelled(sizes: Iterable[object]) -> str | None:
    return "x".join(str(size) if isinstance(size, int) else "?" for size in sizes) or None


def _tally(operators: Iterable[str]) -> dict[str, int]:
    return dict(Counter(operators).most_common())
