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
