"""From a graph to a program: rewrite, lower, set the precision, partition, build."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mxtrt.engine.build import build_plan
from mxtrt.engine.cache import Cache
from mxtrt.engine.device import current_capability
from mxtrt.engine.library import HOPPER, is_rtx
from mxtrt.errors import Blocker, MxtrtError
from mxtrt.export import primitives, serialize
from mxtrt.export.corners import buffer_ranges, least_above_one_pixel
from mxtrt.export.partition import Part, partition
from mxtrt.export.precision import to_half
from mxtrt.export.products import split_products
from mxtrt.export.samples import BATCH, treats_samples_apart
from mxtrt.export.values import HALF, Network
from mxtrt.graph.core import Graph
from mxtrt.graph.params import dump_params
from mxtrt.graph.symbol_json import dump_symbol
from mxtrt.ops.lower import Extents, extents_of, lower
from mxtrt.program import BF16X3, ENGINE, MXNET, ONNX, TF32, Program, Segment
from mxtrt.rewrite import GRAPH_PASSES, HOPPER_PASSES, NETWORK_PASSES, apply
from mxtrt.rewrite.expand_prelu import expand_prelu
from mxtrt.rewrite.fold_input_scales import fold_input_scales
from mxtrt.rewrite.keep_convolutions import keep_convolutions
from mxtrt.shapes import Ranges, Shape

# Makes the plan for one engine from its ONNX, its inputs' ranges and a label for messages.
PlanBuilder = Callable[[Network, Ranges, str], bytes]


@dataclass(frozen=True)
class Converted:
    """A rewritten network, in fp32 until `in_precision` is called."""

    network: Network
    ranges: Ranges
    conversions: list[tuple[int, str]]
    rewrites: list[str]
    fallbacks: list[Blocker]

    def in_precision(self, precision: str, pinned: Collection[str] = ()) -> "Converted":
        """`pinned` names the MXNet nodes that stay in fp32."""
        return replace(self, network=to_half(self.network, pinned)) if precision == "fp16" else self


def convert(
    graph: Graph, ranges: Ranges, *, fallback: bool = False, loops: bool = True
) -> Converted:
    """Needs neither TensorRT nor MXNet, unless `fallback` leaves nodes to MXNet."""
    graph, early = apply(GRAPH_PASSES, graph)
    lowered = lower(graph, extents_of(ranges), fallback=fallback, loops=loops)
    network, late = apply(NETWORK_PASSES, lowered.network)
    ranges = {name: limits for name, limits in ranges.items() if name in network.inputs}
    network = replace(network, inputs={name: network.inputs[name] for name in ranges})
    pairs = enumerate(zip(lowered.output_types, network.outputs.values()))
    types = [(index, dtype.name) for index, (dtype, value) in pairs if dtype != value.dtype]
    return Converted(network, ranges, types, early + late, lowered.fallbacks)


def sample_load(graph: Graph, sample_shapes: Mapping[str, Shape]) -> tuple[int, int] | None:
    """The convolutions and products that a sample passes, and the bytes of its results.

    None unless a batch is sure to give what its samples give one by one.
    """
    shapes: Extents = {name: (BATCH, *shape) for name, shape in sample_shapes.items()}
    try:
        network = lower(apply(GRAPH_PASSES, graph)[0], shapes).network
    except MxtrtError:
        return None
    if not treats_samples_apart(network):
        return None
    layers = sum(op.kind in ("Conv", "ConvTranspose", "Gemm", "MatMul") for op in network.ops)
    results = network.outputs.values()
    return layers, sum(math.prod(map(int, v.shape[1:])) * v.dtype.itemsize for v in results)


def plan_builder(
    cache: Cache | None = None, products: str = TF32, workspace: int | None = None
) -> PlanBuilder:
    """Builds with TensorRT. Standard TensorRT builds for the GPU whose context is current."""

    def build(network: Network, ranges: Ranges, label: str) -> bytes:
        if is_rtx():
            if products != TF32:
                network = fold_input_scales(network, padded_too=True)
                network = split_products(network, products == BF16X3)
            if current_capability() == HOPPER:
                network = apply(HOPPER_PASSES, network)[0]
            network = expand_prelu(keep_convolutions(network))
        with serialize.as_source(network) as source:
            return build_plan(
                source,
                ranges,
                workspace=workspace,
                timing_cache=cache,
                tf32=products == TF32 or is_rtx(),
                label=label,
            )

    return build


def assemble(converted: Converted, build: PlanBuilder | None) -> Program:
    """A program of engines and kernels or, with no `build`, one for the CPU."""
    network = converted.network
    parts = partition(network)
    ranges = buffer_ranges(parts, converted.ranges) if build else {}
    return Program(
        converted.ranges,
        {name: value.dtype.name for name, value in network.inputs.items()},
        list(network.outputs),
        converted.conversions,
        [_segment(part, ranges, build) for part in parts],
        converted.rewrites,
        any(value.dtype == HALF for value in network.readers),
    )


def _segment(part: Part, ranges: Ranges, build: PlanBuilder | None) -> Segment:
    network, op = part.network, part.apart
    names = list(network.inputs), list(network.outputs)
    if op is None:
        attrs: dict[str, Any] = {"nodes": len({op.origin for op in network.ops})}
        if build is None:
            return Segment(ONNX, *names, attrs, serialize.to_bytes(network))
        label = f"the engine for {', '.join(network.outputs)}"[:80]
        ranges = {name: ranges[name] for name in network.inputs}
        if not all(limits.is_static for limits in ranges.values()):
            attrs["specialise_from"] = least_above_one_pixel(network, ranges)
        return Segment(ENGINE, *names, attrs, build(network, ranges, label))
    if op.kind != MXNET:
        portable = b"" if build else serialize.to_bytes(primitives.portable(network.detached()))
        return Segment(op.kind, *names, {**op.attrs, "node": op.origin}, portable)
    attrs = {
        "node": op.origin,
        "reason": op.attrs["reason"],
        "symbol": dump_symbol(op.attrs["graph"]),
        "names": op.attrs["names"],
        "shapes": [value.extents for value in op.outputs],
        "dtypes": [value.dtype.name for value in op.outputs],
    }
    return Segment(MXNET, *names, attrs, dump_params(op.attrs["graph"].params))
