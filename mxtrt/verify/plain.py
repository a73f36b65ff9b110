"""Compares a program's run with the plain fp32 network on ONNX Runtime.

Rounding reorders near-tied scores, and then all that follows a selection differs. So the plain
network is handed the selections that the program made. What enters each selection is compared,
the selection is redone on the program's own scores, and the outputs are compared.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mxtrt.export.steps import is_step
from mxtrt.export.values import FLOAT, Network, Op, Value
from mxtrt.graph.core import Graph
from mxtrt.ops.lower import lower
from mxtrt.program import KERNELS, SELECT, Program
from mxtrt.rewrite import GRAPH_PASSES, apply
from mxtrt.verify.evaluate import evaluate, feeds_of
from mxtrt.verify.measure import Deviation, relative_error, score_error


def against_plain(graph: Graph, program: Program, traced: Mapping[str, np.ndarray]) -> Deviation:
    """`traced` holds the program's buffers after a run."""
    shapes = {name: traced[name].shape for name in program.input_types}
    network = lower(apply(GRAPH_PASSES, graph)[0], shapes, fallback=True).network
    g, feeds, traced = network.g, feeds_of(network, traced), dict(traced)
    segments = {s.attrs["serial"]: s for s in program.segments if s.kind in KERNELS}
    # Each entry: a label, what the program got, the plain value, and a floor if they are scores.
    pairs: list[tuple[str, np.ndarray, Value, float | None]] = []
    redone: list[tuple[str, np.ndarray, Value]] = []

    def given(name: str) -> Value:
        value = g.input(traced[name].dtype, traced[name].shape)
        feeds[value] = traced[name]
        return value

    def hand_over(op: Op, inputs: list[Any]) -> list[Value] | None:
        if op.kind not in KERNELS:
            return None
        segment, label = segments[op.attrs["serial"]], f"the input of {op.origin}"
        # A program for a range of sizes has more places than this size can fill.
        for name, value in zip((*segment.inputs, *segment.outputs), (*inputs, *op.outputs)):
            traced[name] = traced[name][:, : int(value.shape[1])]
        for name, value in zip(segment.inputs, inputs):
            if value.dtype == FLOAT:
                pairs.append((label, traced[name], value, op.attrs.get("floor")))
        arrays, chosen = [traced[name] for name in segment.inputs], segment.outputs[-1]
        if not any((np.isnan(a) if op.kind == SELECT else ~np.isfinite(a)).any() for a in arrays):
            types = [(traced[name].dtype, traced[name].shape) for name in segment.outputs]
            again = g.emit(op.kind, list(map(given, segment.inputs)), op.attrs, types)
            redone.append((op.origin, traced[chosen], again[-1]))
        return list(map(given, segment.outputs))

    network = network.rebuild(hand_over)
    pairs += [(n, traced[n], v, None) for n, v in zip(program.outputs, network.outputs.values())]
    values = [pair[2] for pair in pairs]
    results = evaluate(network, values + [value for *_, value in redone], feeds)

    stepped = stepped_values(replace(network, outputs={str(i): v for i, v in enumerate(values)}))
    found = [
        Deviation(
            relative_error(actual, expected, stepped=value in stepped)
            if floor is None
            else score_error(actual, expected, floor, stepped=value in stepped),
            label,
        )
        for (label, actual, value, floor), expected in zip(pairs, results)
    ]
    for (label, actual, _), expected in zip(redone, results[len(pairs) :]):
        if not np.array_equal(actual, expected):
            found.append(Deviation(np.inf, f"the selection in {label}"))
    return max(found)


def stepped_values(network: Network) -> set[Value]:
    """The values that can jump when something before them is rounded."""
    stepped: set[Value] = set()
    for op in network.ops:
        computed = any(value.dtype == FLOAT and value.op for value in op.operands)
        if (is_step(op) and computed) or stepped.intersection(op.operands):
            stepped.update(op.outputs)
    return stepped
