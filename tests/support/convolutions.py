"""Seeded convolutions of every form that the passes for TensorRT-RTX tell apart."""

import numpy as np

from mxtrt.graph.core import variable
from tests.support import nets

KERNELS = [(3, 3)] * 4 + [(1, 1), (1, 3), (7, 1), (2, 2), (5, 5), (4, 3)]
FILTERS = [16, 24, 30, 64, 72, 128, 200]


def side_by_side(seed, channels, count, side):
    """`count` convolutions of one input, whose sides must be `side` or more."""
    net, outputs = nets.Net(seed), []

    def pick(options):
        return options[net.rng.integers(len(options))]

    while len(outputs) < count:
        kernel, filters, dilation = pick(KERNELS), pick(FILTERS), pick([1, 1, 1, 1, 2, 12])
        reach = (np.array(kernel) - 1) * dilation
        pad = pick([reach // 2] * 4 + [reach * 0, reach, reach + 1])
        if (side + 2 * pad <= reach).any():
            continue
        scale = 1 / np.sqrt(channels * np.prod(kernel))
        weights = net.normal(filters, channels, *kernel, scale=scale), net.normal(filters)
        result = net(
            "Convolution",
            variable("data"),
            *weights,
            kernel=kernel,
            num_filter=filters,
            pad=tuple(pad.tolist()),
            dilate=(dilation,) * 2,
            stride=pick([(1, 1)] * 4 + [(2, 2), (2, 1), (3, 3)]),
        )
        if slopes := pick([0, 0.3, 3]):
            result = net("LeakyReLU", result, net.normal(filters, scale=slopes), act_type="prelu")
        outputs.append(result if slopes else net("relu", result))
    return net.graph(*outputs)


def with_sequels(channels, side=None):
    """Convolutions, each followed by something else. With `side`, one adds a map of that size."""
    net, x = nets.Net(), variable("data")

    def conv(source=x, kernel=3, **attrs):
        return net.conv(source, channels, channels, kernel, **attrs)

    def prelu(source):
        return net("LeakyReLU", source, net.normal(channels, scale=0.3), act_type="prelu")

    pooled = net("Pooling", x, global_pool=True, pool_type="avg", kernel=(1, 1))
    weights = net.normal(channels, 1, 3, 3), net.normal(channels)
    apart = {"num_group": channels, "num_filter": channels, "kernel": (3, 3), "pad": (1, 1)}
    results = [
        net("relu", conv(stride=(2, 2))),
        net("relu", net("_plus", conv(), x)),
        prelu(conv()),
        net("relu", net("Convolution", x, *weights, **apart)),
        net.conv(net("relu", net.conv(pooled, channels, 8, 1)), 8, channels, 1),
        net("broadcast_mul", conv(), net("sigmoid", conv(pooled, 1))),
        net("broadcast_mul", net("relu", conv()), net("mean", x, axis=1, keepdims=True)),
    ]
    if side:
        results.append(prelu(net("broadcast_add", conv(), net.normal(1, channels, side, side))))
    # A layer after each keeps it in fp16, as in the midst of a network.
    return net.graph(*(conv(result, 1) for result in results))


def thin_branches(seed, channels, inner_relu):
    """A random tree of thin convolutions, of which the leaves and some others are concatenated."""
    net, source = nets.Net(seed), variable("data")
    layers, read = [], set()
    for index in range(net.rng.integers(2, 6)):
        parent = net.rng.integers(-1, index) if index > 1 else -1
        x, width = (source, channels) if parent < 0 else layers[parent][1:]
        filters = int(net.rng.choice([3, 8, 12]))
        result = net.conv(x, width, filters)
        layers.append((result, net("relu", result), filters))
        read.add(parent)
    order = net.rng.permutation(len(layers))
    ends = [layers[i] for i in order if i not in read or (inner_relu and i % 2)]
    joined = net("Concat", *(end[inner_relu] for end in ends), dim=1, num_args=len(ends))
    joined = joined if inner_relu else net("relu", joined)
    return net.graph(net.conv(joined, sum(end[2] for end in ends), 8, 1))


def context_module(channels, spoil=None):
    """RetinaFace's, after a depthwise convolution. `spoil` names one way in which it differs."""
    net = nets.Net()
    weights = net.normal(channels, 1, 3, 3, scale=0.3), net.normal(channels)
    apart = {"num_group": channels, "num_filter": channels, "kernel": (3, 3), "pad": (1, 1)}
    x = net("relu", net("Convolution", variable("data"), *weights, **apart))
    slope = {"act_type": "leaky", "slope": 0.1}
    inner = net.conv(x, channels, 16)
    inner = net("LeakyReLU", inner, **slope) if spoil == "leaky" else net("relu", inner)
    geometry = {"dilate": (2, 2), "pad": (2, 2)} if spoil == "dilated" else {}
    width = 40 if spoil == "wide" else 32
    parts = [
        net.conv(x, channels, width),
        net.conv(inner, 16, 16, **geometry),
        net.conv(net("relu", net.conv(inner, 16, 16)), 16, 16),
    ]
    joined = net("Concat", *parts, dim=1, num_args=3)
    head = net.conv(joined if spoil == "signed" else net("relu", joined), width + 32, 8, 1)
    return net.graph(head, *[inner] * (spoil == "shared"))


def grouped(groups, width, stride=1):
    """A ResNeXt's layer, then a squeeze-and-excitation gate and a classifier of half a million."""
    net, channels = nets.Net(), groups * width
    weights = net.normal(channels, width, 3, 3, scale=(9 * width) ** -0.5), net.normal(channels)
    geometry = {"kernel": (3, 3), "pad": (1, 1), "stride": (stride, stride)}
    x = variable("data")
    x = net(
        "relu", net("Convolution", x, *weights, num_group=groups, num_filter=channels, **geometry)
    )
    pool = {"global_pool": True, "pool_type": "avg", "kernel": (1, 1)}
    gate = net("relu", net.conv(net("Pooling", x, **pool), channels, 8, 1))
    x = net("broadcast_mul", x, net("sigmoid", net.conv(gate, 8, channels, 1)))
    features = net("relu", net.conv(x, channels, 528, 1))
    return net.graph(features, net.conv(net("Pooling", features, **pool), 528, 1000, 1))


def stem(channels=3, kernel=7, pad=3):
    net = nets.Net()
    x = net.conv(variable("data"), channels, 24, kernel, stride=(2, 2), pad=(pad, pad))
    return net.graph(net.conv(net("relu", x), 24, 8, 1))


def embedding(channels, side, columns):
    """A dense layer on a whole map, as at the end of ArcFace."""
    net, length = nets.Net(), channels * side * side
    weights = net.normal(columns, length, scale=length**-0.5), net.normal(columns)
    x = net("relu", net.conv(variable("data"), 8, channels, 1))
    return net.graph(net("FullyConnected", x, *weights, num_hidden=columns))


def pooled(channels):
    net = nets.Net()
    x = net("relu", net.conv(variable("data"), 8, channels, 1))
    x = net("Pooling", x, global_pool=True, pool_type="avg", kernel=(1, 1))
    return net.graph(net.conv(x, channels, 8, 1))


def joined_and_resized(channels):
    """Convolutions before a concatenation, as in an Inception, and before an upsampling."""
    net, x = nets.Net(), variable("data")

    def layer(kernel):
        return net("relu", net.conv(x, channels, channels, kernel))

    joined = net("Concat", layer(1), layer(3), dim=1, num_args=2)
    larger = net("UpSampling", layer(3), scale=2, sample_type="nearest", num_args=1)
    return net.graph(net.conv(joined, 2 * channels, 8, 1), net.conv(larger, channels, 8, 1))


def pyramid(channels, filters, dilations):
    """Dilated layers that read one map, as in DeepLab. It takes 8 channels."""
    net = nets.Net()
    x = net("relu", net.conv(variable("data"), 8, channels, 1))
    layers = [net.conv(x, channels, filters, dilate=(d, d), pad=(d, d)) for d in dilations]
    joined = net("Concat", *(net("relu", layer) for layer in layers), num_args=len(layers))
    return net.graph(net.conv(joined, filters * len(layers), 8, 1))
