"""Seeded pictures of circles, squares and triangles, with their boxes. Needs only NumPy."""

from collections.abc import Iterable

import numpy as np

CLASSES = ("circle", "square", "triangle")
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)

SMALLEST, LARGEST = 18, 112  # a shape's side, in pixels
MOST_HIDDEN = 0.25  # of a box, by any one other box


def draw_scene(
    seed: int, height: int = 256, width: int = 256
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A uint8 RGB picture (H, W, 3), its boxes (N, 4) as x1, y1, x2, y2, and their classes (N,)."""
    if min(height, width) < 2 * SMALLEST:
        raise ValueError(f"a scene needs {2 * SMALLEST} pixels a side, not {height} x {width}")
    # RandomState, unlike Generator, promises the same numbers in every release of NumPy.
    rng = np.random.RandomState(seed)
    image = _background(rng, height, width)
    largest = min(LARGEST, 0.7 * min(height, width))
    boxes: list[np.ndarray] = []
    classes = []
    for _ in range(rng.randint(2, 5) + int(np.sqrt(height * width)) // 48):
        side = int(np.exp(rng.uniform(np.log(SMALLEST), np.log(largest))))
        x, y = rng.randint(width - side + 1), rng.randint(height - side + 1)
        box = np.array([x, y, x + side, y + side], np.float32)
        if any(_hidden(box, other) > MOST_HIDDEN for other in boxes):
            continue
        kind = rng.randint(len(CLASSES))
        patch = image[y : y + side, x : x + side]
        cover = np.rot90(_coverage(CLASSES[kind], side), rng.randint(4))[..., None]
        patch += cover * (_colour_unlike(rng, patch) - patch)
        boxes.append(box)
        classes.append(kind)
    image += rng.uniform(0, 14) * rng.uniform(-1, 1, (height, width, 1))
    return image.clip(0, 255).round().astype(np.uint8), np.array(boxes), np.array(classes)


def to_batch(images: Iterable[np.ndarray]) -> np.ndarray:
    """uint8 RGB pictures of one size as the detector's input: float32 NCHW, normalised."""
    pixels = np.stack(list(images)).astype(np.float32) / 255
    return np.ascontiguousarray(((pixels - MEAN) / STD).transpose(0, 3, 1, 2))


def _background(rng: np.random.RandomState, height: int, width: int) -> np.ndarray:
    """Two colours that blend in slow waves."""
    rows, columns = rng.uniform(-0.03, 0.03, 2)
    phase = rows * np.arange(height)[:, None] + columns * np.arange(width) + rng.uniform(0, 7)
    base = rng.uniform(30, 225, 3)
    return base + np.sin(phase)[..., None] * rng.uniform(-40, 40, 3)


def _coverage(kind: str, side: int) -> np.ndarray:
    """How much of each pixel of its box a shape covers."""
    x = np.arange(side) + 0.5 - side / 2
    y = x[:, None]
    if kind == "circle":
        depth = side / 2 - np.hypot(x, y)
    elif kind == "square":
        depth = side / 2 - np.maximum(abs(x), abs(y))
    else:
        depth = (y + side / 2 - 2 * abs(x)) / np.sqrt(5)
    return (depth + 0.5).clip(0, 1)


def _colour_unlike(rng: np.random.RandomState, patch: np.ndarray) -> np.ndarray:
    """Of a few random colours, the one that stands out most from all that is under it."""
    colours = rng.uniform(0, 255, (4, 3))
    under = patch[::4, ::4].reshape(-1, 1, 3)
    return colours[np.linalg.norm(under - colours, axis=2).min(axis=0).argmax()]


def _hidden(a: np.ndarray, b: np.ndarray) -> float:
    """The share of the smaller box that the other covers."""
    common = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return float(common / min((a[2:] - a[:2]).prod(), (b[2:] - b[:2]).prod()))
