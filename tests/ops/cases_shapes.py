"""Reshaping, slicing, joining and creation."""

from mxtrt.graph.core import Graph, call, variable
from tests.ops.harness import Case, Input, Weight, case
from tests.ops.several import node, several, typed

IMAGE = Input((2, 6, 4, 8), (3, 6, 10, 6))
THIN = Input((2, 1, 4, 1), (3, 1, 10, 1))


def graph_of(*outputs):
    return Graph(outputs, tuple(f"out{i}" for i in range(len(outputs))))


def upsampling():
    wide = call("repeat", "wide", variable("x"), repeats=2, axis=-1)
    graph = graph_of(call("repeat", "tall", wide, repeats=2, axis=-2))
    return Case("repeat-both-sides", graph, {"x": IMAGE.shape}, {"x": IMAGE.resized})


def created():
    graph = graph_of(
        call("_zeros", "zeros", shape=(2, 3)),
        call("_ones", "ones", shape=(2,), dtype="int32"),
        call("_full", "full", shape=(1, 2), value=2.5),
        call("_arange", "count", start=4),
        call("_arange", "down", start=3, stop=-1.2, step=-0.5, repeat=2),
        call("_arange", "whole", start=1, stop=8, step=3, dtype="int64"),
        call("_linspace", "closed", start=1, stop=2, num=4),
        call("_linspace", "open", start=1, stop=2, num=4, endpoint=False),
        call("_eye", "square", N=3),
        call("_eye", "oblong", N=3, M=5, k=-1),
        call("negative", "used", variable("x")),
    )
    return Case("created", graph, {"x": (2,)})


def inferred_batch():
    """A recurrent cell's first state, whose batch size is written as 0."""
    x, state = variable("x"), call("_zeros", "state", shape=(0, 4))
    moved = call("_plus_scalar", "moved", state, scalar=2)
    graph = graph_of(
        call("elemwise_mul", "gated", moved, x),
        call("Concat", "joined", state, x, dim=1, num_args=2),
        call("where", "chosen", x, x, call("_ones", "ones", shape=(0, 4))),
    )
    return Case("inferred-batch", graph, {"x": (2, 4)}, {"x": (5, 4)})


CASES = [
    several(
        "reshape-codes",
        [IMAGE],
        *(
            node("Reshape", shape=shape)
            for shape in [(0, -1), (-1, 0), (-3, -2), (0, 0, -3), (0, -4, 2, -1, -2), (-1, 2, 3)]
        ),
        node("Reshape", shape=(0, 0, -4, -1, 2, 0)),
        node("Reshape", shape=(-4, 1, -1, -2)),
        node("Reshape", shape=(-1, 0, 0), reverse=True),
        node("Reshape", shape=(-2, -3), reverse=True),
        node("Reshape", target_shape=(0, 4)),
        node("Reshape", target_shape=(7, 3, 0), keep_highest=True),
        node("Reshape", shape=(0, -1), target_shape=(0, 0), keep_highest=False),
    ),
    several(
        "layouts",
        [IMAGE],
        "Flatten",
        "transpose",
        node("transpose", axes=(0, 2, 3, 1)),
        node("SwapAxis", dim1=1, dim2=3),
        node("expand_dims", axis=1),
        node("expand_dims", axis=-1),
        node("space_to_depth", block_size=2),
    ),
    case("depth_to_space", Input((2, 8, 2, 3), (1, 8, 4, 2)), block_size=2),
    several("squeeze", [THIN], node("squeeze", axis=1), node("squeeze", axis=(1, -1))),
    several(
        "squeeze-all", [Input((2, 1, 3)), Input((1, 1))], node("squeeze", 0), node("squeeze", 1)
    ),
    several(
        "reshape-like",
        [Input((2, 6, 32), (3, 6, 60)), IMAGE],
        "reshape_like",
        node("reshape_like", lhs_begin=2, rhs_begin=-2),
        node("reshape_like", 1, 0, lhs_begin=1, lhs_end=4, rhs_begin=1, rhs_end=3),
    ),
    several(
        "slices",
        [IMAGE],
        node("slice", begin=(0, 1), end=(1, 4)),
        node("slice", begin=(None, None, 1, -3), end=(None, -1, 4, None)),
        node("slice", begin=(None, 0, 1, 0), end=(None, 6, None, None), step=(None, 4, 2, 3)),
        node("slice", begin=(None, 4, -1, None), end=(None, 1, 0, None), step=(-1, -1, -2, -3)),
        node("slice_axis", axis=1, begin=2, end=None),
        node("slice_axis", axis=2, begin=1, end=-1),
        node("slice_axis", axis=-1, begin=-3, end=-1),
        node("slice_axis", axis=0, begin=0, end=1),
        node("reverse", axis=(1, 3)),
    ),
    several(
        "slice-like",
        [IMAGE, Input((2, 3, 3, 5), (1, 3, 7, 6)), Weight((1, 1, 16, 16, 2))],
        node("slice_like", 0, 1),
        node("slice_like", 0, 1, axes=(0, -1)),
        node("slice_like", 2, 0, axes=(2, 3)),
    ),
    several(
        "splits",
        [IMAGE],
        node("SliceChannel", num_outputs=3, slots=3),
        node("SliceChannel", num_outputs=2, axis=-1, slots=2),
        node("SliceChannel", num_outputs=6, squeeze_axis=True, slots=6),
        node("_split_v2", indices=(0, 1, 3), axis=2, slots=3),
        node("_split_v2", indices=(), sections=2, axis=3, slots=2),
    ),
    several(
        "joins",
        [IMAGE, Input((2, 1, 4, 8), (3, 1, 10, 6))],
        node("Concat", 0, 1, 0, num_args=3),
        node("Concat", 0, 0, dim=0, num_args=2),
        node("Concat", 1, dim=-1, num_args=1),
        node("stack", 0, 0, num_args=2),
        node("stack", 1, 1, 1, axis=-1, num_args=3),
    ),
    several(
        "copies",
        [THIN],
        node("tile", reps=(1, 3, 1, 2)),
        node("tile", reps=(2, 2)),
        node("tile", reps=(2, 2, 1, 1, 1)),
        node("repeat", repeats=2),
        node("repeat", repeats=3, axis=0),
        node("repeat", repeats=3, axis=1),
        node("repeat", repeats=3, axis=2),
        node("broadcast_to", shape=(0, 3, 0, 2)),
        node("broadcast_axis", axis=(1, 3), size=(2, 5)),
    ),
    upsampling(),
    case("repeat", Input((1, 2, 3, 2, 3), (2, 2, 2, 4, 5)), repeats=4, axis=3),
    typed(several("copies", [IMAGE], node("repeat", repeats=2, axis=3), "transpose"), "int32"),
    several(
        "broadcast-like",
        [THIN, IMAGE],
        "broadcast_like",
        node("broadcast_like", lhs_axes=(1, 3), rhs_axes=(2, 0)),
    ),
    several(
        "from-shapes",
        [IMAGE],
        "zeros_like",
        node("ones_like", dtype="int64"),
        "shape_array",
        "size_array",
        "_contrib_index_array",
        node("_contrib_index_array", axes=(3, 0)),
    ),
    several(
        "arange-like",
        [IMAGE],
        "_contrib_arange_like",
        node("_contrib_arange_like", axis=-2, start=1, step=0.5, repeat=2),
        since=10600,
    ),
    created(),
    inferred_batch(),
]
