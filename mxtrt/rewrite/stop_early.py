"""GluonCV's detectors keep the first 100 rows of a box_nms result that has up to a million."""

from collections import Counter
from dataclasses import replace

from mxtrt.graph.core import Edge, Graph, Node, call
from mxtrt.rewrite.matching import Mismatch, match, replace_matches, require


def stop_early(graph: Graph) -> Graph:
    """Stop suppressing or sorting once the rows that are used are full."""
    readers = Counter([*graph.outputs, *(edge for node in graph.nodes for edge in node.inputs)])

    def rewrite(original: Node, node: Node) -> Node:
        (result,), cut = match(Edge(node), "slice_axis", begin=0)
        require(readers[original.inputs[0]] == 1 and (cut["end"] or 0) > 0)
        try:
            (scores,), order = match(result, "argsort", axis=cut["axis"])
        except Mismatch:
            match(result, "_contrib_box_nms")
            attrs = {**result.node.attrs, "_rows": str(cut["end"]), "_axis": str(cut["axis"])}
            return replace(node, inputs=(Edge(replace(result.node, attrs=attrs)),))
        return call("topk", result.node.name, scores, k=cut["end"], **order).node

    return replace_matches(graph, rewrite)
