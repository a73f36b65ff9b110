"""Whole models against MXNet, on the CPU and on the GPU."""

import numpy as np
import pytest

import mxtrt
from tests.support import nets
from tests.support.nets import LIMITS, assert_close, assert_same_detections, expected

precisions = pytest.mark.parametrize("precision", ["fp32", "fp16"])


@precisions
@pytest.mark.parametrize("batch", [1, 5])
def test_tiny_detector_gives_mxnets_detections(ctx, precision, batch):
    graph, x = nets.tiny_detector(), nets.scenes(batch)
    model = mxtrt.accelerate(graph, ctx=ctx, precision=precision)
    assert_same_detections(model(x), expected(graph, data=x), LIMITS[ctx, precision])
    assert model.report.fp32_nodes == []


@precisions
@pytest.mark.parametrize("size", [(320, 288), (199, 171)])
def test_retinaface_finds_the_face(ctx, precision, size):
    graph, x = nets.retinaface(), nets.portrait(*size)
    outputs = mxtrt.accelerate(graph, ctx=ctx, precision=precision)(x)
    assert_close(outputs, expected(graph, data=x), LIMITS[ctx, precision])
    assert max(scores[:, 2:].max() for scores in outputs[::3]) > 0.9


def test_one_retinaface_engine_serves_160_to_1280_pixels(ctx):
    graph = nets.retinaface()
    model = mxtrt.accelerate(
        graph, ctx=ctx, shapes={"data": (1, 3, (160, 320, 1280), (160, 320, 1280))}
    )
    for size in (160, 160), (333, 517), (1280, 161), (160, 1280):
        x = nets.portrait(*size)
        assert_close(model(x), expected(graph, data=x), LIMITS[ctx, "fp32"])
    assert model.report.builds == 1


def test_one_detector_engine_serves_any_batch_and_size(ctx):
    graph = nets.tiny_detector()
    model = mxtrt.accelerate(
        graph, ctx=ctx, shapes={"data": ((1, 2, 4), 3, (64, 128, 320), (64, 128, 320))}
    )
    for batch, height, width in (1, 96, 96), (4, 160, 224), (2, 301, 157):
        x = nets.scenes(batch, height, width)
        assert_same_detections(model(x), expected(graph, data=x), LIMITS[ctx, "fp32"])
    assert model.report.builds == 1


def test_a_batch_gives_what_its_images_give_alone(ctx):
    model, x = mxtrt.accelerate(nets.tiny_detector(), ctx=ctx), nets.scenes(3, 128, 160)
    alone = [np.concatenate(parts) for parts in zip(*(model(image[None]) for image in x))]
    assert_same_detections(model(x), alone, LIMITS[ctx, "fp32"])
