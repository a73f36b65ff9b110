"""Score the tiny detector on scenes it never saw: python -m models.evaluate_tiny_yolo3"""

from collections.abc import Iterable
from pathlib import Path

import mxnet as mx
import numpy as np

from models.shapes import draw_scene, to_batch

PREFIX = Path(__file__).parent / "tiny_yolo3"
MIN_SCORE = 0.5
MIN_IOU = 0.5


def load() -> mx.gluon.SymbolBlock:
    return mx.gluon.SymbolBlock.imports(f"{PREFIX}-symbol.json", "data", f"{PREFIX}-0000.params")


def precision_and_recall(
    net: mx.gluon.SymbolBlock, seeds: Iterable[int], height: int, width: int
) -> tuple[float, float]:
    """A detection is right if it has a shape's class and box. Each shape counts once."""
    right = found = present = 0
    for seed in seeds:
        image, boxes, classes = draw_scene(seed, height, width)
        ids, scores, corners = (output[0] for output in net(mx.nd.array(to_batch([image]))))
        kept = scores.asnumpy()[:, 0] >= MIN_SCORE
        overlap = mx.nd.contrib.box_iou(corners, mx.nd.array(boxes)).asnumpy()
        overlap = (overlap * (ids.asnumpy() == classes))[kept]
        right += np.unique(overlap.argmax(axis=1)[overlap.max(axis=1) >= MIN_IOU]).size
        found += kept.sum()
        present += len(boxes)
    return right / max(found, 1), right / present


def main() -> None:
    net = load()
    print("| Picture | Precision | Recall |\n| --- | --- | --- |")
    for height, width in ((128, 128), (256, 256), (240, 320), (416, 416)):
        precision, recall = precision_and_recall(net, range(300), height, width)
        print(f"| {width} x {height} | {precision:.3f} | {recall:.3f} |")


if __name__ == "__main__":
    main()
