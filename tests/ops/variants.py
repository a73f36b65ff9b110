"""Ways to alter or run a case, for what a plain row cannot show."""

from dataclasses import replace

import pytest

from mxtrt.graph.core import Edge, call
from mxtrt.graph.execute import mxnet_problem, mxnet_version, run_in_mxnet
from tests.ops.harness import run_onnx, to_onnx


def in_float64(case):
    """The case computed in float64, where MXNet uses its own kernels and not oneDNN's.

    oneDNN rejects some attributes that MXNet accepts, such as `same` and `target_shape`.
    """

    def widen(_, node):
        if node.is_variable:
            return [call("Cast", f"{node.name}_wide", Edge(node), dtype="float64")]
        return node

    graph = case.graph.rebuild(widen)
    outputs = tuple(call("Cast", "narrow", edge, dtype="float32") for edge in graph.outputs)
    return replace(case, graph=replace(graph, outputs=outputs))


def ours(case, feeds=None):
    """The outputs of the static network."""
    return run_onnx(to_onnx(case.graph, case.shapes), feeds or case.feeds())


def theirs(case, feeds=None):
    """The outputs of MXNet."""
    if problem := mxnet_problem():
        pytest.skip(problem)
    if mxnet_version() < case.since:
        pytest.skip("this release of MXNet is too old to be the reference")
    return run_in_mxnet(case.graph, feeds or case.feeds())
