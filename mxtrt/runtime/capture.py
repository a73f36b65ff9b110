"""Records work as a CUDA graph, and takes the race out of it."""

from collections.abc import Sequence
from typing import Any

from mxtrt.runtime.cuda import Context, check, driver
from mxtrt.runtime.kernels import Step


def capture(
    context: Context, owner: object, steps: Sequence[Step], stream: Any, cure: bool
) -> Step:
    """One step that replays `steps`, which must have run once already.

    TensorRT-RTX overlaps kernels through programmatic dependent launch. On GPUs that it does not
    support, such as the H100, that gives wrong numbers: `cure` makes each kernel wait in full.
    """
    # Relaxed, because the garbage collector may free device memory on this thread meanwhile.
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    check(driver.cuStreamBeginCapture(stream, mode))
    try:
        for step in steps:
            step(stream)
    finally:
        ended = driver.cuStreamEndCapture(stream)
    graph = check(ended)
    try:
        if cure:
            _make_edges_plain(graph)
        replay = check(driver.cuGraphInstantiate(graph, 0))
    finally:
        driver.cuGraphDestroy(graph)
    context.own(owner, driver.cuGraphExecDestroy, replay)
    return lambda on: check(driver.cuGraphLaunch(replay, on))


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
