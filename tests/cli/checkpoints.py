"""Small checkpoints, written with no MXNet."""

from pathlib import Path

import numpy as np

from mxtrt.graph.core import call, variable
from mxtrt.graph.outputs import graph_of
from mxtrt.graph.params import dump_params, prefixed_params
from mxtrt.graph.symbol_json import dump_symbol

WEIGHT = np.arange(-6, 6, dtype=np.float32).reshape(3, 4) / 4


def write(*outputs, prefix="net", epoch=0, **params):
    graph = graph_of(outputs, 10901).with_params(params)
    Path(f"{prefix}-symbol.json").write_text(dump_symbol(graph), encoding="utf-8")
    if params:
        Path(f"{prefix}-{epoch:04}.params").write_bytes(dump_params(prefixed_params(graph)))
    return Path(f"{prefix}-symbol.json")


def dense(x, name="fc"):
    weight = variable(f"{name}_weight")
    return call("FullyConnected", name, x, weight, num_hidden=3, no_bias=True)


def small(weight=WEIGHT, prefix="net", epoch=0, **declared):
    """relu(data @ weight.T), for data of shape (N, 4)."""
    output = call("relu", "act", dense(variable("data", **declared)))
    return write(output, prefix=prefix, epoch=epoch, fc_weight=weight)


def small_result(x, weight=WEIGHT):
    return np.maximum(x @ weight.T, 0)


def rows(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 4)).astype(np.float32)


def snapshot(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
