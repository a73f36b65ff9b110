"""GluonCV's detectors keep the first 100 rows of a box_nms result that has up to a million."""

from collections import Counter
from dataclasses import replace

from mxtrt.graph.core import Edge, Graph, Node
from mxtrt.rewrite.matching import match, replace_matches, require


def stop_early(graph: Graph) -> Graph:
    """Stop suppression once the rows that are used are full."""
    readers = Counter([*graph.outputs, *(edge for node in graph.nodes for edge in node.inputs)])

    def rewrite(original: Node, node: Node) -> Node:
        (result,), cut = match(Edge(node), "slice_axis", begin=0)
        match(result, "_contrib_box_nms")
        require(readers[original.inputs[0]] == 1 and (cut["end"] or 0) > 0)
        used = {"_rows": str(cut["end"]), "_axis": str(cut["axis"])}
        return replace(
            node, inputs=(Edge(replace(result.node, attrs={**result.node.attrs, **used})),)
        )

    return replace_matches(graph, rewrite)
