"""Find seeded weights that behave like trained ones, in one pass over a symbol in MXNet.

Plain random weights make signals vanish, explode or turn chaotic, and a comparison of two
runtimes then shows nothing. Here each layer is scaled by what it really receives.
"""

import itertools
import math
from collections.abc import Mapping

import mxnet as mx
import numpy as np

from models.layer_goals import PRODUCTS, Head, detector_heads, gains
from models.network import BATCH_NORMS, Node, read_nodes, upstream
from models.seeded_weights import Draw, Ranges, Recipe, Shapes

RECTIFIERS = {"Activation", "LeakyReLU", "relu", "clip"}
NORMS = {"LayerNorm", "InstanceNorm", "GroupNorm"}
TRUSTED_SAMPLES = 8  # with this few values, a channel's own statistics count for half


def calibrate(
    symbol: mx.sym.Symbol,
    shapes: Shapes,
    constants: Mapping[str, np.ndarray] | None = None,
    *,
    sample_shapes: Shapes | None = None,
    seed: int = 0,
) -> Recipe:
    """A recipe for every variable of `symbol` that is not in `shapes`.

    `constants`, such as anchors, are kept as they are. The pass runs at `sample_shapes`, which
    may be smaller than `shapes` if no weight's shape depends on the difference.
    """
    nodes = read_nodes(symbol, shapes)
    sampled = read_nodes(symbol, sample_shapes) if sample_shapes else nodes
    for node, twin in zip(nodes, sampled):
        if node.is_weight and node.shapes != twin.shapes:
            raise ValueError(f"{node.name} depends on the input's size; leave out sample_shapes")

    recipe = Recipe(seed, {name: tuple(dims) for name, dims in shapes.items()}, _ranges(nodes))
    names = {node.name for node in nodes if node.is_weight}
    recipe.literals.update({k: v for k, v in (constants or {}).items() if k in names})
    twins = dict(zip(nodes, sampled))
    fitter = _Fitter(
        recipe,
        {twins[node]: gain for node, gain in gains(nodes).items()},
        {twins[node]: head for node, head in detector_heads(nodes).items()},
    )
    fitter.run(sampled, recipe.inputs(seed, sample_shapes))
    return recipe


class _Fitter:
    """Runs the nodes in order, and settles each weight where it is first read."""

    def __init__(self, recipe: Recipe, gains: dict[Node, float], heads: dict[Node, Head]) -> None:
        self.recipe, self.gains, self.heads = recipe, gains, heads
        self.values: dict[Node, list[mx.nd.NDArray]] = {}
        self.streams = itertools.count()

    def run(self, nodes: list[Node], inputs: dict[str, np.ndarray]) -> None:
        measured = {node for node in nodes if node.is_layer or node.op in BATCH_NORMS}
        needed = upstream(nodes, measured)
        last_reader = {source: node for node in nodes for source in node.sources}
        for node in nodes:
            if node.op == "null":
                if not node.is_weight:
                    self.values[node] = [mx.nd.array(inputs[node.name])]
                continue
            if node in measured and not any(map(self.is_settled, node.weights)):
                (self.fit_layer if node.is_layer else self.fit_batch_norm)(node)
            for weight in node.weights:
                if not self.is_settled(weight):
                    self.guess(weight, node)
            if node in needed and node not in self.values:
                self.values[node] = node.run(self.arguments(node))
            for source in node.sources:
                if last_reader[source] is node:
                    self.values.pop(source, None)

    def is_settled(self, weight: Node) -> bool:
        return weight.name in self.recipe.draws or weight.name in self.recipe.literals

    def arguments(self, node: Node) -> list[mx.nd.NDArray]:
        return [
            mx.nd.array(self.recipe.weight(source.name))
            if source.is_weight
            else self.values[source][output]
            for source, output in node.inputs
        ]

    def draw(self, weight: Node, spread: float, centre: float = 0.0) -> Draw:
        draw = Draw(next(self.streams), list(weight.shapes[0]), spread, centre)
        self.recipe.draws[weight.name] = draw
        return draw

    def fit_layer(self, node: Node) -> None:
        """Run the layer with a trial kernel and no bias, then scale the kernel and the result."""
        kernel, *biases = node.weights
        trial = self.draw(kernel, 1.0)
        for bias in biases:
            self.draw(bias, 0.0)
        result = node.run(self.arguments(node))[0].asnumpy()
        channels_last = np.moveaxis(result, node.channel_axis, -1)

        if node in self.heads and biases and node.op != "Deconvolution":
            head = self.heads[node]
            mean, variance = _moments(channels_last)
            scale = (head.deviation / np.sqrt(variance)).astype(np.float16)
            trial.spread = scale.tolist()
            self.recipe.literals[biases[0].name] = (head.mean - mean * scale).astype(np.float16)
            del self.recipe.draws[biases[0].name]
        else:
            gain = self.gains.get(node, 1.0)
            trial.spread = float(f"{gain / (np.sqrt(np.square(result).mean()) or 1):.3g}")
            for bias in biases:
                self.draw(bias, 0.3 * gain)
        channels_last *= np.array(trial.spread, np.float32)
        for bias in biases:
            channels_last += self.recipe.weight(bias.name)
        self.values[node] = [mx.nd.array(result)]

    def fit_batch_norm(self, node: Node) -> None:
        gamma, beta, *statistics = node.weights
        source, output = node.inputs[0]
        data = np.moveaxis(self.values[source][output].asnumpy(), node.channel_axis, -1)
        mean, variance = _moments(data)
        gain = self.gains.get(node, 1.0)
        if node.attrs.get("fix_gamma", "True").lower() in ("true", "1"):
            variance /= gain**2  # the only way left to damp it
        for weight, value in zip(statistics, (mean, variance)):
            self.recipe.literals[weight.name] = value.clip(-6e4, 6e4).astype(np.float16)
        self.draw(gamma, 0.3 * gain, gain)
        # Centring and then cutting off half the signal grows any error by a fifth at each layer.
        rectified = any(reader.op in RECTIFIERS for reader in node.readers)
        self.draw(beta, 0.5 * gain, gain if rectified else 0.0)

    def guess(self, weight: Node, reader: Node) -> None:
        """Settle a weight that needs no measurement, by how it is used."""
        shape = weight.shapes[0]
        if reader.op == "Embedding":
            self.draw(weight, 1.0)
        elif reader.op == "RNN":
            self.draw(weight, 2 / math.sqrt(int(reader.attrs["state_size"])))
        elif reader.op == "LeakyReLU":
            self.draw(weight, 0.15, 0.25)
        elif reader.op == "slice_like" and len(shape) > 2 and shape[-1] == 2:  # cells' x and y
            grid = np.stack(np.meshgrid(np.arange(shape[-2]), np.arange(shape[-3])), axis=-1)
            self.recipe.literals[weight.name] = np.broadcast_to(grid, shape).astype(np.float16)
        elif any(source.op == "exp" for source in reader.sources):  # anchors' sizes
            self.draw(weight, 48.0, 64.0)
        elif reader.op in (*PRODUCTS, "broadcast_div") or (
            reader.op in NORMS and weight is reader.sources[1]
        ):
            self.draw(weight, 0.3, 1.0)
        else:
            self.draw(weight, 0.3)


def _moments(channels_last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and variance, drawn towards 0 and the layer's when samples are few."""
    axes = tuple(range(channels_last.ndim - 1))
    samples = channels_last[..., 0].size
    trust = samples / (samples + TRUSTED_SAMPLES)
    mean = trust * channels_last.mean(axes)
    variance = np.square(channels_last - mean).mean(axes)
    # Neither a nearly dead channel nor a nearly constant layer may be blown up to full scale.
    trust = min(trust, 0.9)
    variance = trust * variance + (1 - trust) * (variance.mean() or 1)
    return mean, np.maximum(variance, 0.15 * np.square(mean).mean())


def _ranges(nodes: list[Node]) -> Ranges:
    """The inputs that are not normalised pictures, known by the operators that read them."""
    ranges: dict[str, tuple[float, float]] = {}
    for node in nodes:
        if node.op != "null" or node.is_weight:
            continue
        for reader in _users(node):
            if reader.op == "Embedding":
                ranges[node.name] = (0, int(reader.attrs["input_dim"]))
            elif reader.op == "SequenceMask" and len(node.shapes[0]) == 1:
                length = reader.shapes[0][int(reader.attrs.get("axis", 0))]
                ranges[node.name] = (length // 2 + 1, length + 1)
            elif reader.op in ("_minus_scalar", "broadcast_sub") and len(node.shapes[0]) >= 4:
                # The graph subtracts the mean itself.
                ranges[node.name] = (0, 2 * float(reader.attrs.get("scalar", 127.5)))
            elif reader.op in ("SoftmaxOutput", "_contrib_MultiBoxTarget"):
                ranges[node.name] = (0, 1)  # a label
    return ranges


def _users(node: Node) -> list[Node]:
    """The readers of a node, looking through copies and changes of shape."""
    through = ("_copy", "Reshape", "Cast", "transpose")
    return [
        user
        for reader in node.readers
        for user in (_users(reader) if reader.op in through else [reader])
    ]
