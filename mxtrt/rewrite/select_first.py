"""GluonCV's YOLOv3 and SSD copy every box once for each class, only for box_nms to keep 400."""

from mxtrt.graph.core import Edge, Graph, Node, call
from mxtrt.rewrite.matching import Mismatch, match, replace_matches, require


def select_first(graph: Graph) -> Graph:
    """Choose the best (box, class) pairs before making any row for box_nms."""
    return replace_matches(graph, _rewrite)


def _rewrite(_: Node, node: Node) -> Node:
    layout = {"id_index": 0, "score_index": 1, "coord_start": 2, "background_id": -1}
    formats = {"in_format": "corner", "out_format": "corner"}
    (table,), nms = match(Edge(node), "_contrib_box_nms", _axis={1, -2}, **layout, **formats)
    require(nms["topk"] != 0)
    blocks, _attrs = match(table, "Concat", dim=1)
    try:
        found = [_tiled(block) for block in blocks]
        require(len({classes for *_parts, classes in found}) == 1)
        parts, rank = [edge for *pair, _classes in found for edge in pair], 4
    except Mismatch:
        *parts, threshold = _sliced(blocks)
        rank, nms["valid_thresh"] = 3, max(nms["valid_thresh"], threshold)
    kept = ("overlap_thresh", "valid_thresh", "topk", "force_suppress", "_rows")
    return call("_mxtrt_class_nms", node.name, *parts, rank=rank, **{k: nms[k] for k in kept}).node


def _tiled(block: Edge) -> tuple[Edge, Edge, int]:
    """YOLO's rows: its scores, its boxes and the number of classes."""
    (rows,), _ = match(block, "Reshape", shape=(0, -1, 6), reverse=False)
    (rows,), _ = match(rows, "transpose", axes=(1, 0, 2, 3, 4))
    ids, column, tiles = _columns(rows, 4)
    (boxes,), tile = match(tiles, "tile")
    require(tile["reps"][1:] == (1, 1, 1, 1))
    classes = tile["reps"][0]
    (zeros, numbers), _ = match(ids, "broadcast_add")
    require(match(zeros, "_mul_scalar", scalar=0)[0] == (column,))
    _class_numbers(numbers, classes, (0, 1, 1, 1, 1))
    (by_class,), _ = match(column, "expand_dims", axis={-1, 4})
    (scores,), _ = match(by_class, "transpose", axes=(3, 0, 1, 2))
    return scores, boxes, classes


def _sliced(blocks: tuple[Edge, ...]) -> tuple[Edge, Edge, float]:
    """SSD's rows: its scores, its boxes, and the score up to which it marks a row as background."""
    sources = set()
    for index, block in enumerate(blocks):
        *columns, boxes = _columns(block, 2)
        cuts = [match(c, "slice_axis", axis={-1, 2}, begin=index, end=index + 1) for c in columns]
        sources.add((*(inputs[0] for inputs, _ in cuts), boxes))
    require(len(sources) == 1)
    ids, masked, boxes = sources.pop()
    (mask, scores, _), _ = match(masked, "where")
    (tested,), test = match(mask, "_greater_scalar")
    (same_mask, class_ids, background), _ = match(ids, "where")
    require(tested == scores and same_mask == mask)
    match(match(background, "_mul_scalar", scalar=-1)[0][0], "ones_like")
    (zeros, numbers), _ = match(class_ids, "broadcast_add")
    match(zeros, "zeros_like")
    _class_numbers(numbers, len(blocks), (1, 1, len(blocks)))
    return scores, boxes, test["scalar"]


def _columns(rows: Edge, last_axis: int) -> tuple[Edge, ...]:
    columns, _ = match(rows, "Concat", dim={-1, last_axis})
    require(len(columns) == 3)
    return columns


def _class_numbers(edge: Edge, classes: int, shape: tuple[int, ...]) -> None:
    (numbers,), _ = match(edge, "Reshape", shape=shape, reverse=False)
    _, count = match(numbers, "_arange", step=1, repeat=1)
    require((count["start"], count["stop"]) in ((0, classes), (classes, None)))
