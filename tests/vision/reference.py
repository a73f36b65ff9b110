"""RetinaFace's post-processing by InsightFace's conventions, anchor by anchor in NumPy."""

import numpy as np

SCALES = {32: (32, 16), 16: (8, 4), 8: (2, 1)}
BASE = np.array([0.0, 0, 15, 15])


def faces_from(heads, height, width, threshold, nms=0.4):
    """Boxes with scores, and landmarks, from the nine outputs for one image."""
    rows = []
    for level, (stride, scales) in enumerate(SCALES.items()):
        scores, deltas, marks = (head[0] for head in heads[3 * level : 3 * level + 3])
        for a, y, x in np.argwhere(scores[2:] >= threshold):
            anchor = BASE + np.array([-8, -8, 8, 8]) * (scales[a] - 1) + np.tile([x, y], 2) * stride
            size = anchor[2:] - anchor[:2] + 1
            centre = anchor[:2] + (size - 1) / 2
            delta = deltas[4 * a : 4 * a + 4, y, x]
            middle, half = centre + delta[:2] * size, (np.exp(delta[2:]) * size - 1) / 2
            box = np.clip([middle - half, middle + half], 0, [width - 1, height - 1])
            points = centre + marks[10 * a : 10 * a + 10, y, x].reshape(5, 2) * size
            rows.append([*box.ravel(), scores[2 + a, y, x], *points.ravel()])
    rows = np.array(rows).reshape(-1, 15)
    rows, kept = rows[np.argsort(-rows[:, 4], kind="stable")], []
    while len(rows):
        kept.append(rows[0])
        rows = rows[1:][overlaps(rows[:1], rows[1:], extra=1)[0] <= nms]
    kept = np.array(kept).reshape(-1, 15)
    return kept[:, :5], kept[:, 5:].reshape(-1, 5, 2)


def overlaps(some, others, extra=0):
    """The IoU of each pair. `extra` is 1 where both end pixels count in a width."""

    def area(low, high):
        return (high - low + extra).clip(0).prod(-1)

    a, b = some[:, None, :4], others[None, :, :4]
    common = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    return common / (area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - common)
