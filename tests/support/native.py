"""MXNet's `default` subgraph backend on the CPU, in TensorRT's place.

It runs the same partitioner, and makes `_CachedOp` nodes where TensorRT's makes `_TensorRT` nodes.
"""

import ctypes
import json

import pytest

from mxtrt.graph.execute import mxnet_version
from mxtrt.native.selectors import OPERATORS
from mxtrt.native.target import Target


def partition_by_names(symbol, operators=OPERATORS):
    """`symbol` after MXNet's real partitioner has grouped `operators`."""
    mx = pytest.importorskip("mxnet")

    def build(source):
        handle = mx.base.SymbolHandle()
        _call("MXBuildSubgraphByOpNames", source.handle, *_names(operators), ctypes.byref(handle))
        return mx.sym.Symbol(handle)

    partitioned = build(symbol)
    # MXNet 1.5 keeps the last graph, and crashes at exit if that has a _CachedOp which has run.
    build(mx.sym.var("nothing"))
    return partitioned


def subgraphs_of(symbol):
    """The operators of each subgraph of a partitioned symbol, as {name: op}."""
    nodes = json.loads(symbol.tojson())["nodes"]
    bodies = [node["subgraphs"][0]["nodes"] for node in nodes if node["op"] == "_CachedOp"]
    return [{node["name"]: node["op"] for node in body if node["op"] != "null"} for body in bodies]


class CpuTarget(Target):
    """Pass it as `NativeRunner(..., target=CpuTarget())`. `operators` are those it may take."""

    backend = "default"
    subgraph_op = "_CachedOp"
    device_type = "cpu"

    def __init__(self, operators=OPERATORS):
        pytest.importorskip("mxnet")
        self.operators = operators

    def problem(self, device):
        if mxnet_version() >= 10800:  # Where optimize_for() looks for the names.
            _call("MXSetSubgraphPropertyOpNamesV2", *_names(self.operators))
        return None

    def environment(self, precision):
        no_cpu_fusion = {"MXNET_SUBGRAPH_BACKEND": "NONE"} if mxnet_version() >= 10600 else {}
        # With oneDNN, a _CachedOp now and then reads a buffer that the executor has reused.
        no_reuse = {"NNVM_EXEC_MATCH_RANGE": "0"}
        return super().environment(precision) | no_cpu_fusion | no_reuse

    def backend_symbol(self, symbol):
        return partition_by_names(symbol, self.operators)


def _names(operators):
    array = (ctypes.c_char_p * len(operators))(*(name.encode() for name in operators))
    return b"default", ctypes.c_uint(len(operators)), array


def _call(function, *arguments):
    from mxnet.base import _LIB, check_call

    check_call(getattr(_LIB, function)(*arguments))
