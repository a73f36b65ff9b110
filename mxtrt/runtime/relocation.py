"""Points a CUDA graph at the caller's own arrays, which spares large ones a copy.

TensorRT does not say which kernel arguments hold a tensor's address. So the work is recorded twice,
the second time with each tensor shifted by an amount of its own, and the two are compared.
"""

import ctypes
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from mxtrt.runtime.buffers import ALIGNMENT
from mxtrt.runtime.capture import Arguments, KernelNode, Replay, Word
from mxtrt.runtime.cuda import check, driver


def shift_of(slot: int) -> int:
    """How far the second recording moves the tensor in `slot`."""
    return ALIGNMENT * (slot + 1)


def words_to_change(
    replay: Replay, shifted: Any, homes: Mapping[int, int]
) -> dict[int, list[Word]]:
    """`homes` maps a slot to the address of its tensor in `replay`; `shifted` is the other graph.

    Unless the shifts explain every difference between the two graphs, nothing may be moved.
    """
    nodes, twins = _nodes_of(replay.graph), _nodes_of(shifted)
    if len(nodes) != len(twins):
        return {}
    slots, found = {shift_of(slot): slot for slot in homes}, dict[int, list[Word]]()
    for node, twin in zip(nodes, twins):
        ours, theirs = _read(node), _read(twin)
        if ours is None or theirs is None or ours[0] != theirs[0]:
            return {}
        words, others = ours[1].words, theirs[1].words
        if not (places := np.flatnonzero(words != others).tolist()):
            continue
        kernel = KernelNode(replay, node, ours[1])
        for place in places:
            if (slot := slots.get(int(others[place]) - int(words[place]))) is None:
                return {}
            found.setdefault(slot, []).append(Word(kernel, place, int(words[place]) - homes[slot]))
    return found


def _nodes_of(graph: Any) -> list[Any]:
    return check(driver.cuGraphGetNodes(graph, check(driver.cuGraphGetNodes(graph, 0))[-1]))[0]


def _read(node: Any) -> tuple[int, Arguments] | None:
    """What must be the same in both graphs, and a copy of the arguments. None if unreadable."""
    kind, kinds = check(driver.cuGraphNodeGetType(node)), driver.CUgraphNodeType
    if kind == kinds.CU_GRAPH_NODE_TYPE_MEMSET:
        return int(check(driver.cuGraphMemsetNodeGetParams(node)).dst), Arguments([])
    if kind != kinds.CU_GRAPH_NODE_TYPE_KERNEL:
        return None
    params = check(driver.cuGraphKernelNodeGetParams(node))
    asked = (driver.cuFuncGetParamInfo(params.func, index) for index in itertools.count())
    spans = [span[1:] for span in itertools.takewhile(lambda answer: not answer[0], asked)]
    if not spans or not params.kernelParams:
        return None
    arguments = Arguments(spans)
    sources = ctypes.cast(params.kernelParams, ctypes.POINTER(ctypes.c_void_p))
    for index, (start, size) in enumerate(spans):
        ctypes.memmove(arguments.words.ctypes.data + start, sources[index], size)
    return int(params.func), arguments
