"""Segments that run on the CPU: ONNX in ONNX Runtime, and nodes left to MXNet."""

from collections.abc import Callable, Sequence

import numpy as np

from mxtrt.errors import InputError
from mxtrt.graph.execute import MxnetRunner
from mxtrt.graph.params import parse_params
from mxtrt.graph.symbol_json import parse_symbol
from mxtrt.ort import cpu_session
from mxtrt.program import MXNET, Segment

HostFunction = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


def host_function(segment: Segment, transient: bool = False) -> HostFunction:
    return _in_mxnet(segment) if segment.kind == MXNET else _in_onnx_runtime(segment, transient)


def _in_mxnet(segment: Segment) -> HostFunction:
    graph = parse_symbol(segment.attrs["symbol"], "an MXNet segment")
    runner = MxnetRunner(graph.with_params(parse_params(segment.payload, "an MXNet segment")))

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = runner.run(dict(zip(segment.attrs["names"], arrays)))
        return [a.astype(dtype, copy=False) for a, dtype in zip(results, segment.attrs["dtypes"])]

    return run


def _in_onnx_runtime(segment: Segment, transient: bool) -> HostFunction:
    session = cpu_session(bytes(segment.payload), transient=transient)

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            results = session.run(None, dict(zip(segment.inputs, arrays)))
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(
                f"the model cannot take inputs of shape {[a.shape for a in arrays]}: {error}\n"
                "Use sizes and values that MXNet accepts too"
            ) from None
        # Its int64 is NumPy's longlong, which MXNet does not know.
        return [array.view(array.dtype.str) for array in results]

    return run
