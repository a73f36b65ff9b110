"""Train the tiny detector on generated shapes: python -m models.train_tiny_yolo3"""

import argparse
import itertools
import math
from pathlib import Path

import mxnet as mx
import numpy as np
from gluoncv.model_zoo.yolo.darknet import DarknetV3
from gluoncv.model_zoo.yolo.yolo3 import YOLOV3
from tqdm import trange

from models.shapes import CLASSES, draw_scene, to_batch

STRIDES = (8, 16, 32)
ANCHOR_SIDES = ((18, 24, 32), (38, 48, 60), (72, 88, 108))
ANCHOR_REACH = 1.4  # an anchor learns every shape within this factor of its side
BATCHES = ((128, 12), (128, 12), (192, 6), (256, 4))  # side and count, taken in turn
LEARNING_RATE = 6e-3
WARM_UP = 60
FIRST_SCENE = 1_000_000  # lower seeds are held out


def build() -> YOLOV3:
    """GluonCV's YOLOv3 with all 23 residual blocks of darknet53, but few channels."""
    darknet = DarknetV3([1, 2, 8, 8, 4], [8, 16, 16, 32, 32, 48]).features
    stages = [darknet[:15], darknet[15:24], darknet[24:]]
    anchors = [np.repeat(sides, 2).tolist() for sides in ANCHOR_SIDES]
    net = YOLOV3(stages, [24, 16, 16], anchors, STRIDES, CLASSES, alloc_size=(64, 64))
    net.initialize(mx.init.Xavier(magnitude=2))
    net(mx.nd.zeros((1, 3, 64, 64)))
    # Start with faint residual branches, and with the belief that objects are rare.
    for block in darknet:
        if hasattr(block, "body"):
            block.body[1][1].gamma.data()[:] = 0.2
    for head in net.yolo_outputs:
        head.prediction.weight.data()[:] *= 0.1
        head.prediction.bias.data()[4 :: 5 + len(CLASSES)] = -4
    return net


def targets(boxes: np.ndarray, classes: np.ndarray, side: int) -> np.ndarray:
    """One row per anchor: objectness, centre (2), scale (2), weight (2), then the classes."""
    levels = []
    for stride, anchors in zip(STRIDES[::-1], ANCHOR_SIDES[::-1]):
        level = np.zeros((side // stride, side // stride, len(anchors), 7 + len(CLASSES)), "f")
        for box, kind in zip(boxes, classes):
            cell, offset = np.divmod((box[:2] + box[2:]) / 2 / stride, 1)
            for index, anchor in enumerate(anchors):
                scale = np.log((box[2:] - box[:2]) / anchor)
                misfit = abs(scale).max()
                if misfit < math.log(ANCHOR_REACH):
                    # Scores that all reached 1 would tie, and rounding would pick the winner.
                    scores = (np.arange(len(CLASSES)) == kind) * (0.97 - misfit)
                    level[int(cell[1]), int(cell[0]), index] = [1, *offset, *scale, 1, 1, *scores]
        levels.append(level.reshape(-1, level.shape[-1]))
    return np.concatenate(levels)


def training_batch(seeds: list[int], side: int) -> list[mx.nd.NDArray]:
    """The arguments that YOLOV3 takes in training."""
    images, boxes, classes = zip(*(draw_scene(seed, side, side) for seed in seeds))
    padded = np.full((len(seeds), max(map(len, boxes)), 4), -1.0)
    for row, found in zip(padded, boxes):
        row[: len(found)] = found
    wanted = np.stack([targets(*truth, side) for truth in zip(boxes, classes)])
    arrays = [to_batch(images), padded, *np.split(wanted, [1, 3, 5, 7], axis=-1)]
    return [mx.nd.array(array) for array in arrays]


def train(net: YOLOV3, steps: int) -> None:
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"beta2": 0.99})
    scenes = itertools.count(FIRST_SCENE)
    net.hybridize()
    progress = trange(steps, mininterval=5)
    for step in progress:
        side, count = BATCHES[step % len(BATCHES)]
        batch = training_batch(list(itertools.islice(scenes, count)), side)
        with mx.autograd.record():
            loss: mx.nd.NDArray = sum(net(*batch))
        loss.backward()
        trainer.set_learning_rate(
            LEARNING_RATE * min((step + 1) / WARM_UP, 1, 2 * (1 - step / steps))
        )
        trainer.step(count)
        progress.set_postfix(loss=loss.mean().asscalar(), refresh=False)


def export(net: YOLOV3, prefix: Path) -> None:
    net.hybridize()  # drops the training graph
    net(mx.nd.zeros((1, 3, 64, 64)))
    net.export(str(prefix))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--prefix", type=Path, default=Path(__file__).parent / "tiny_yolo3")
    options = parser.parse_args()
    mx.random.seed(0)
    net = build()
    train(net, options.steps)
    export(net, options.prefix)


if __name__ == "__main__":
    main()
