"""What each layer's output should look like in a trained network, judged from the graph alone."""

import math
from collections import Counter
from dataclasses import dataclass
from statistics import NormalDist

import mxnet as mx
import numpy as np

from models.network import BATCH_NORMS, Node, upstream

BRANCH_GAIN = 0.25  # of a residual branch, beside its shortcut
CANDIDATES = 1000  # how many of a detector's scores should pass the threshold
THRESHOLD = 0.01
SCORE_DEVIATION = 1.5
BOX_DEVIATION = 0.4

SUMS = {"elemwise_add", "broadcast_add"}
PRODUCTS = {"elemwise_mul", "broadcast_mul"}
SOFTMAXES = {"softmax", "SoftmaxActivation", "SoftmaxOutput"}
SELECTORS = {"_contrib_box_nms", "_contrib_MultiBoxDetection", "_contrib_Proposal", "topk"}
MOVES = {"Reshape", "Flatten", "transpose", "Concat", "slice_axis", "SliceChannel", "BlockGrad"}
PASSES = {"Activation", "LeakyReLU", "relu", "clip", "Dropout", "Pooling", *MOVES} - {"Concat"}


@dataclass
class Head:
    """The mean and deviation wanted of each channel of a detector's last layer."""

    mean: np.ndarray
    deviation: np.ndarray


def gains(nodes: list[Node]) -> dict[Node, float]:
    """The layers and BatchNorms whose output should be smaller than 1, and by how much."""
    depth: dict[Node, int] = {}
    for node in nodes:
        depth[node] = node.is_layer + max((depth[source] for source in node.sources), default=0)

    def last_scaled(node: Node) -> Node:
        while node.op in PASSES or node.op in PRODUCTS:
            # A gate is computed from what it scales, so it is the deeper factor.
            node = min((s for s in node.sources if not s.is_weight), key=depth.__getitem__)
        return node

    found = {}
    for node in nodes:
        if node.op in SUMS and len({depth[source] for source in node.sources}) == 2:
            found[last_scaled(max(node.sources, key=depth.__getitem__))] = BRANCH_GAIN
        elif node.op == "batch_dot" and any(reader.op in SOFTMAXES for reader in node.readers):
            # Attention that the graph does not scale would pick one key, chaotically.
            terms = math.prod(node.sources[0].shapes[0]) / math.prod(node.shapes[0][:2])
            found.update({last_scaled(source): terms**-0.25 for source in node.sources})
    return {node: gain for node, gain in found.items() if node.is_layer or node.op in BATCH_NORMS}


def detector_heads(nodes: list[Node]) -> dict[Node, Head]:
    """The last layers of a detector, set for moderate boxes and few candidates. Else nothing."""
    layers = {node for node in nodes if node.is_layer}
    hidden = upstream(nodes, layers, stop=SELECTORS)
    selected = upstream(nodes, {node for node in nodes if node.op in SELECTORS})
    scores = [node for node in nodes if node not in hidden and _is_score(node, node in selected)]
    if not scores:
        return {}

    # Number the heads' channels from 1, and see which numbers arrive at each score.
    last = [node for node in nodes if node in layers and node not in hidden]
    ends = np.cumsum([1] + [node.shapes[0][node.channel_axis] for node in last])
    channels = {node: np.arange(*ends[index : index + 2]) for index, node in enumerate(last)}
    mean, deviation = np.zeros(ends[-1]), np.full(ends[-1], BOX_DEVIATION)
    for node in upstream(nodes, {n for n in nodes if n.op == "gather_nd"}) & set(last) - selected:
        mean[channels[node]] = 10 * BOX_DEVIATION  # sizes are read as they are, with no exp

    totals: Counter[str] = Counter()
    for node in scores:
        totals[node.op] += math.prod(node.shapes[0])
    for node in scores:
        arrived = _trace(node.inputs[0], channels).asnumpy().astype(int)
        share = CANDIDATES / totals[node.op]
        if node.op in SOFTMAXES:
            mean[arrived.take(0, _class_axis(node))] = _margin(share, terms=2)  # the background
        else:
            terms = 2 if any(map(_multiplies_sigmoids, node.readers)) else 1
            mean[arrived] = -_margin(share, terms) / terms
        deviation[arrived] = SCORE_DEVIATION
    return {node: Head(mean[own], deviation[own]) for node, own in channels.items()}


def _is_score(node: Node, selected: bool) -> bool:
    if node.op in SOFTMAXES:
        # Object against background, at many places, is a detector even with no suppression.
        shape = node.shapes[0]
        return selected or (len(shape) > 2 and shape[_class_axis(node)] == 2)
    return selected and node.op == "sigmoid"


def _multiplies_sigmoids(node: Node) -> bool:
    return node.op in PRODUCTS and all(source.op == "sigmoid" for source in node.sources)


def _class_axis(softmax: Node) -> int:
    return int(softmax.attrs.get("axis", -1)) if softmax.op == "softmax" else 1


def _margin(share: float, terms: int) -> float:
    """How far below 0 a sum of `terms` normal logits must lie for `share` of them to pass."""
    tail = NormalDist().inv_cdf(1 - min(share, 0.25))
    return tail * SCORE_DEVIATION * math.sqrt(terms) - math.log(THRESHOLD)


def _trace(edge: tuple[Node, int], channels: dict[Node, np.ndarray]) -> mx.nd.NDArray:
    """For each element on `edge`, the number of the channel that it was moved from, or 0."""
    node, output = edge
    if node.op in MOVES:
        return node.run([_trace(source, channels) for source in node.inputs])[output]
    numbers = np.zeros(node.shapes[output], np.float32)
    if node in channels:
        np.moveaxis(numbers, node.channel_axis, -1)[...] = channels[node]
    return mx.nd.array(numbers)
