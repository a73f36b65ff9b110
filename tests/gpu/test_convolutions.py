"""Convolutions take other forms on the way to TensorRT-RTX, and must give the same."""

from functools import partial

import pytest

import mxtrt
from tests.support import nets
from tests.support.convolutions import (
    context_module,
    embedding,
    grouped,
    joined_and_resized,
    pooled,
    pyramid,
    side_by_side,
    stem,
    thin_branches,
    with_sequels,
)
from tests.support.nets import LIMITS

pytestmark = pytest.mark.gpu
GPU = "cuda:0"


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("channels", "fewest"), [(16, 1), (40, 1), (40, 2), (64, 2), (264, 2)])
def test_over_a_range(channels, fewest, precision):
    seed, least = channels + (precision == "fp16"), 1 + channels % 5
    graph = side_by_side(seed, channels, 8, least)
    shapes = {"data": ((fewest, 2, 5), channels, (least, 16, 80), (least, 16, 80))}
    model = mxtrt.accelerate(graph, shapes=shapes, precision=precision, verify=False, cache=False)
    for batch, height, width in (fewest, least, least), (5, 14, 37), (2, 80, 9):
        x = nets.noise(batch, channels, height, width)
        nets.assert_close(model(x), nets.expected(graph, data=x), LIMITS[GPU, precision])


@pytest.mark.parametrize("kept_shapes", [1, 16], ids=["same context", "new contexts"])
@pytest.mark.parametrize("usual", [1, 9])
def test_a_first_result_of_one_pixel_does_not_spoil_later_ones(usual, kept_shapes, monkeypatch):
    monkeypatch.setattr("mxtrt.runtime.pool.MAX_SHAPES", kept_shapes)
    graph = with_sequels(16)
    shapes = {"data": ((1, min(usual, 2), 5), 16, (1, usual, 40), (1, usual, 40))}
    model = mxtrt.accelerate(graph, shapes=shapes, precision="fp16", verify=False, cache=False)
    for batch, side in (1, 1), (1, 5), (3, 9), (2, 1), (5, 4), (1, 3):
        x = nets.noise(batch, 16, side, side)
        nets.assert_close(model(x), nets.expected(graph, data=x), LIMITS[GPU, "fp16"])


BLOCKS = {
    "context 32": (32, context_module),
    "context 64": (64, context_module),
    "context 128": (128, context_module),
    "tree": (16, partial(thin_branches, 16, inner_relu=False)),
    "rectified tree": (19, partial(thin_branches, 19, inner_relu=True)),
    "groups of 4": (128, lambda _: grouped(32, 4)),
    "strided groups": (128, lambda _: grouped(8, 16, 2)),
    "joins": (64, joined_and_resized),
}


@pytest.mark.parametrize("is_ranged", [False, True], ids=["one", "range"])
@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_that_change_their_form(name, is_ranged):
    channels, make = BLOCKS[name]
    shapes = {"data": ((1, 2, 5), channels, (1, 16, 80), (1, 16, 80))} if is_ranged else None
    graph = make(channels)
    model = mxtrt.accelerate(graph, shapes=shapes, precision="fp16", verify=False, cache=False)
    for batch, height, width in (2, 1, 1), (1, 3, 2), (5, 44, 37):
        x = nets.noise(batch, channels, height, width)
        nets.assert_close(model.forward(data=x), nets.expected(graph, data=x), LIMITS[GPU, "fp16"])


@pytest.mark.parametrize("name", ["groups of 4", "joins"])
def test_blocks_that_change_their_form_in_fp32(name):
    channels, make = BLOCKS[name]
    graph, x = make(channels), nets.noise(3, channels, 20, 17)
    model = mxtrt.accelerate(graph, shapes={"data": ((1, 4), *x.shape[1:])}, verify=False)
    nets.assert_close(model(x), nets.expected(graph, data=x), LIMITS[GPU, "fp32"])


LARGE = {
    "stem": (stem, (3, 3, 341, 399)),
    "embedding": (partial(embedding, 512, 7, 512), (3, 8, 7, 7)),
    "one narrow embedding": (partial(embedding, 520, 5, 10), (1, 8, 5, 5)),
    "many small maps": (partial(pooled, 512), (32, 8, 12, 13)),
    "a large map": (partial(pooled, 264), (1, 8, 300, 51)),
    "a large map of prime sides": (partial(pooled, 264), (1, 8, 101, 97)),
    "a pyramid": (partial(pyramid, 136, 128, [12, 24, 36]), (2, 8, 41, 60)),
    "unrelated dilations": (partial(pyramid, 128, 264, [16, 17, 27]), (1, 8, 34, 49)),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("is_ranged", [False, True], ids=["one", "range"])
@pytest.mark.parametrize("name", LARGE)
def test_large_layers_that_change_their_form(name, is_ranged, precision):
    make, (batch, *sizes) = LARGE[name]
    graph, shapes = make(), {"data": ((1, 32), *sizes)} if is_ranged else None
    model = mxtrt.accelerate(graph, shapes=shapes, precision=precision, verify=False, cache=False)
    for size in [1, batch] if is_ranged else [batch]:
        x = nets.noise(size, *sizes) + 1
        nets.assert_close([model(x)], nets.expected(graph, data=x), LIMITS[GPU, precision])


@pytest.mark.parametrize("batch", [1, 6])
def test_with_operands_that_broadcast(batch):
    graph, x = with_sequels(64, side=14), nets.noise(batch, 64, 14, 14)
    model = mxtrt.accelerate(graph, precision="fp16", verify=False, cache=False)
    nets.assert_close(model(x), nets.expected(graph, data=x), LIMITS[GPU, "fp16"])


@pytest.mark.parametrize(
    "shape", [(1, 64, 1, 1), (3, 72, 2, 7), (2, 256, 19, 30), (1, 64, 300, 5), (9, 136, 7, 7)]
)
def test_for_one_shape(shape):
    graph, x = side_by_side(sum(shape), shape[1], 24, min(shape[2:])), nets.noise(*shape)
    model = mxtrt.accelerate(graph, precision="fp16", verify=False, cache=False)
    nets.assert_close(model(x), nets.expected(graph, data=x), LIMITS[GPU, "fp16"])
