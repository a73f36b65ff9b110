"""Records work as a CUDA graph, and takes the race out of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mxtrt.runtime.cuda import Context, check, driver
from mxtrt.runtime.kernels import Step


def record(context: Context, owner: object, steps: Sequence[Step], stream: Any) -> Any:
    """The graph of `steps`, which must have run once already. It lives as long as `owner`."""
    # Relaxed, because the garbage collector may free device memory on this thread meanwhile.
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    check(driver.cuStreamBeginCapture(stream, mode))
    try:
        for step in steps:
            step(stream)
    finally:
        ended = driver.cuStreamEndCapture(stream)
    return context.own(owner, driver.cuGraphDestroy, check(ended))


class Replay:
    """A step that launches `graph`.

    TensorRT-RTX overlaps kernels through programmatic dependent launch. On GPUs that it does not
    support, such as the H100, that gives wrong numbers: `cure` makes each kernel wait in full.
    """

    def __init__(self, context: Context, owner: object, graph: Any, cure: bool) -> None:
        if cure:
            _make_edges_plain(graph)
        self.graph, self.handle = graph, check(driver.cuGraphInstantiate(graph, 0))
        context.own(owner, driver.cuGraphExecDestroy, self.handle)

    def __call__(self, stream: Any) -> None:
        check(driver.cuGraphLaunch(self.handle, stream))


class Arguments:
    """A kernel's arguments as 8-byte `words`, from the offset and size of each.

    `address` is that of the list of pointers to them, which is how the driver takes them.
    """

    def __init__(self, spans: Sequence[tuple[int, int]]) -> None:
        self.words = np.zeros(-(-max(map(sum, spans), default=0) // 8), np.int64)
        self._pointers = np.array([self.words.ctypes.data + start for start, _ in spans], np.uint64)
        self.address = self._pointers.ctypes.data


class KernelNode:
    """A kernel in a replay. Its `words` can change, and take effect through `update`."""

    def __init__(self, replay: Replay, node: Any, arguments: Arguments) -> None:
        self._arguments, self.words = arguments, arguments.words.data
        params = check(driver.cuGraphKernelNodeGetParams(node))
        params.kernelParams, params.extra = arguments.address, 0
        self.update = replay.handle, node, params  # for cuGraphExecKernelNodeSetParams


class Word(NamedTuple):
    """The word at `place` in a kernel's arguments, which holds an address plus `offset`."""

    node: KernelNode
    place: int
    offset: int = 0


def _make_edges_plain(graph: Any) -> None:
    # The calls that carry edge data have the suffix _v2 in CUDA 12's bindings, and none in 13's.
    edges, remove, add = (
        getattr(driver, f"{name}_v2", None) or getattr(driver, name)
        for name in ("cuGraphGetEdges", "cuGraphRemoveDependencies", "cuGraphAddDependencies")
    )
    count = check(edges(graph, 0))[-1]
    if not count:
        return
    sources, targets, data, _ = check(edges(graph, count))
    for source, target, edge in zip(sources, targets, data):
        if edge.type or edge.from_port:
            check(remove(graph, [source], [target], [edge], 1))
            check(add(graph, [source], [target], [driver.CUgraphEdgeData()], 1))
