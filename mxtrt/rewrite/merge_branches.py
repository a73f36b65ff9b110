"""On Hopper, a 3x3 convolution with 16 filters takes about as long as one with 64.

So thin branches that end in a concatenation, as in RetinaFace's context modules, run faster as one
chain of layers. A branch that has ended is carried along by an identity, which ReLU leaves alone.
"""

from itertools import accumulate
from typing import Any

import numpy as np

from mxtrt.export.values import HALF, Network, Op, Value
from mxtrt.rewrite.layers import dense_convolution, is_read_once

_WIDEST = 64
_GEOMETRY = {"pads": [1] * 4, "strides": [1, 1], "dilations": [1, 1]}

Branch = list[Op]  # convolutions in running order, each followed by a ReLU
Places = dict[Op, slice]  # the channels of a merged layer that hold each convolution's result


def merge_branches(network: Network) -> Network:
    """One convolution for each step of the branches, in place of theirs and the concatenation."""
    g, moved = network.g, dict[Value | None, Value]()

    def visit(op: Op, inputs: list[Any]) -> Value | None:
        moved.update(zip(op.inputs, inputs))
        if not (branches := _joined_by(network, op)):
            return None
        layouts = [_places(branches, step) for step in range(max(map(len, branches)))]
        widths = [max(place.stop for place in places.values()) for places in layouts]
        if max(widths) > _WIDEST:
            return None
        x = moved[branches[0][0].inputs[0]]
        for before, places, width in zip([{}, *layouts], layouts, widths):
            batch, channels, *sizes = x.shape
            weights = _merged(before, places, int(channels), width)
            x = g.Relu(g.Conv(x, *weights, shape=[batch, width, *sizes], **_GEOMETRY))
        return x

    return network.rebuild(visit)


def _places(branches: list[Branch], step: int) -> Places:
    latest = list(dict.fromkeys(branch[: step + 1][-1] for branch in branches))
    ends = list(accumulate(int(op.outputs[0].shape[1]) for op in latest))
    return dict(zip(latest, map(slice, [0, *ends], ends)))


def _merged(before: Places, places: Places, channels: int, filters: int) -> list[np.ndarray]:
    """The weight and the bias of the layer that leads from one layout to the next."""
    weight, bias = np.zeros((filters, channels, 3, 3), HALF), np.zeros(filters, HALF)
    for op, place in places.items():
        own: Any = dense_convolution(op)
        if op in before:
            weight[place, before[op], 1, 1] = np.eye(len(own[1]))
        else:
            previous: Any = _rectified(op.operands[0])
            weight[place, before.get(previous, slice(None))], bias[place] = own
    return [weight, bias]


def _joined_by(network: Network, last: Op) -> list[Branch]:
    """The branches of a concatenation, whose ReLUs come before it or are the one in `last`."""
    join = last.operands[0].op if last.kind == "Relu" else last
    if not join or join.kind != "Concat" or join.attrs["axis"] != 1:
        return []
    (joined,) = join.outputs
    ends = [_rectified(x) if join is last else x.op for x in join.operands]
    chains = list(map(_chain, ends))
    sources = [[op.inputs[0] for op in chain] for chain in chains]
    shared = [x for x in sources[0] if all(x in others for others in sources)]
    if not shared or len(set(ends)) < len(ends) or joined.dtype != HALF:
        return []
    branches = [chain[read.index(shared[-1]) :] for chain, read in zip(chains, sources)]
    members = {join, *(op for branch in branches for op in branch)}
    between = {x for op in members for x in op.operands if x.const is None} - {shared[-1]}
    is_private = all(members.issuperset(network.readers[x]) for x in between) and all(
        is_read_once(network, op.outputs[0]) for op in members - {last}
    )
    return branches if is_private else []


def _chain(op: Op | None) -> Branch:
    """The plain 3x3 convolutions that lead up to `op`."""
    chain: Branch = []
    while op and (weights := dense_convolution(op)) and weights[0].shape[2:] == (3, 3):
        attrs = {**_GEOMETRY, "pads": [0] * 4, **op.attrs}
        if any(list(attrs[name]) != wanted for name, wanted in _GEOMETRY.items()):
            break
        chain.insert(0, op)
        op = _rectified(op.operands[0])
    return chain


def _rectified(x: Value) -> Op | None:
    """The op whose result `x` is the ReLU of."""
    relu = x.made_by("Relu")
    return relu and relu.operands[0].op
