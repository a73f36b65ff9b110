"""Running a graph in an executor of MXNet's own TensorRT route."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mxtrt.errors import GraphError, InputError, NativeError
from mxtrt.graph.core import Graph
from mxtrt.graph.execute import (
    Bindable,
    import_mxnet,
    mxnet_errors,
    mxnet_version,
    to_ndarray,
    to_symbol,
)
from mxtrt.native.repair import rewrite_for_tensorrt
from mxtrt.native.target import TENSORRT, Target

_OPTIMIZE_FOR_SINCE = 10800
HOW_TO_GET_IT = (
    "No PyPI wheel of MXNet has TensorRT. Build MXNet 1.5 to 1.9 with USE_TENSORRT=1, use one of "
    "NVIDIA's MXNet containers, or pass backend='tensorrt', which needs neither."
)
_ENVIRONMENT_LOCK = threading.Lock()


class NativeRunner:
    """`graph` rewritten, partitioned and bound for inputs of exactly `shapes`.

    `subgraphs` counts the TensorRT nodes that MXNet made, and `changes` lists the rewrites.
    Raises NativeError if the route is absent, fails, or makes no TensorRT node.
    """

    def __init__(
        self,
        graph: Graph,
        shapes: Mapping[str, tuple[int, ...]],
        *,
        precision: str = "fp32",
        device: int = 0,
        target: Target = TENSORRT,
    ) -> None:
        if problem := target.problem(device):
            raise NativeError(f"{problem}. {HOW_TO_GET_IT}")
        ctx = import_mxnet().Context(target.device_type, device)
        try:
            bindable = Bindable(replace(graph, mxnet_version=mxnet_version()))
            specs = bindable.input_specs({n: (s, np.dtype("f4")) for n, s in shapes.items()})
            rewritten = rewrite_for_tensorrt(bindable.graph)
            symbol = to_symbol(rewritten.graph)
        except (GraphError, InputError) as error:
            raise NativeError(str(error)) from error
        values = {**rewritten.graph.params, **{n: np.zeros(*spec) for n, spec in specs.items()}}
        with _environment(target.environment(precision)):
            with mxnet_errors("partition the graph for TensorRT", NativeError):
                arrays = {name: to_ndarray(value, ctx) for name, value in values.items()}
                symbol = _partition(symbol, arrays, ctx, precision, target)
                nodes = json.loads(symbol.tojson())["nodes"]
            self.subgraphs = sum(node["op"] == target.subgraph_op for node in nodes)
            if not self.subgraphs:
                raise NativeError(
                    "MXNet's partitioner gave no part of the graph to TensorRT. "
                    "Pass backend='tensorrt', which converts more operators."
                )
            with mxnet_errors("bind the partitioned graph", NativeError):
                args, aux = _split_arrays(symbol, arrays)
                self._executor = symbol.bind(ctx, args, grad_req="null", aux_states=aux)
        self.changes = rewritten.changes
        self._inputs = {name: arrays[name] for name in shapes if name in specs}
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """New NDArrays on the device, from NumPy arrays or NDArrays. Threads take turns."""
        with self._lock:
            if self._executor is None:
                raise InputError("The model is closed. Call accelerate() again.")
            for name, bound in self._inputs.items():
                if name not in inputs or tuple(inputs[name].shape) != bound.shape:
                    raise InputError(f"The input {name!r} must have the shape {bound.shape}.")
            with mxnet_errors("run the partitioned graph", NativeError):
                for name, bound in self._inputs.items():
                    bound[:] = inputs[name].astype(bound.dtype, copy=False)
                outputs = [output.copy() for output in self._executor.forward(is_train=False)]
                for output in outputs:
                    output.wait_to_read()  # MXNet reports an operator's failure only here.
            return outputs

    def close(self) -> None:
        """Hands the engines and buffers back to MXNet."""
        with self._lock:
            self._executor, self._inputs = None, {}


def _partition(
    symbol: Any, arrays: Mapping[str, Any], ctx: Any, precision: str, target: Target
) -> Any:
    """`symbol` with subgraph nodes that hold their weights. MXNet pops from the dicts it gets."""
    args, aux = _split_arrays(symbol, arrays)
    if mxnet_version() >= _OPTIMIZE_FOR_SINCE:
        return symbol.optimize_for(target.backend, args=args, aux=aux, ctx=ctx, precision=precision)
    symbol = target.backend_symbol(symbol)
    import_mxnet().contrib.tensorrt.init_tensorrt_params(symbol, args, aux)
    return symbol


def _split_arrays(symbol: Any, arrays: Mapping[str, Any]) -> list[dict[str, Any]]:
    roles = (symbol.list_arguments(), symbol.list_auxiliary_states())
    return [{name: arrays[name] for name in names} for names in roles]


@contextlib.contextmanager
def _environment(values: Mapping[str, str | None]) -> Iterator[None]:
    with _ENVIRONMENT_LOCK:
        before = {name: os.environ.get(name) for name in values}
        try:
            _set_environment(values)
            yield
        finally:
            _set_environment(before)


def _set_environment(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
