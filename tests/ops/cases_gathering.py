"""Reductions, indexing, ordering and matrix products."""

import numpy as np

from tests.ops.harness import Input, Weight, case, integers, normal, uniform
from tests.ops.several import fixed, node, several, typed


def with_nans(rng, shape):
    return np.where(rng.random(shape) < 0.3, np.nan, normal(rng, shape)).astype("f4")


def distinct(rng, shape):
    return (rng.permutation(np.prod(shape)).reshape(shape) - 20).astype("f4")


def eighths(rng, shape):
    """Numbers whose products are exact even in TF32."""
    return integers(-16, 16)(rng, shape) / 8


def cube(draw=normal):
    return Input((2, 5, 4), (3, 5, 7), draw)


REDUCTIONS = ["sum", "mean", "prod", "max", "min"]
WILD = integers(-9, 12)
MATRICES = [Input((2, 3, 4), (3, 5, 4), eighths), Input((2, 4, 4), (3, 4, 4), eighths)]

CASES = [
    several(
        "reductions",
        [cube(uniform(0.7, 1.4))],
        *(node(op, axis=1) for op in REDUCTIONS),
        *REDUCTIONS,
        node("sum", axis=(0, -1), keepdims=True),
        node("mean", axis=0, exclude=True),
        node("max", axis=(0, 1, 2), exclude=True),
        node("min", axis=(), keepdims=True),
    ),
    typed(several("reductions", [cube(WILD)], *(node(op, axis=2) for op in REDUCTIONS)), "int32"),
    several("nan-reductions", [cube(with_nans)], node("nansum", axis=1), node("nanprod", axis=-1)),
    several(
        "norms",
        [cube()],
        "norm",
        node("norm", ord=1, axis=1),
        node("norm", axis=-1, keepdims=True),
        node("moments", axes=(0, 2), slots=2),
        node("moments", axes=(1,), keepdims=True, slots=2),
    ),
    several(
        "extremes",
        [cube(), Input((6,), (9,))],
        node("argmax", 0, axis=1),
        node("argmax", 0, axis=0, keepdims=True),
        node("argmin", 0, axis=-1),
        node("argmin", 1, axis=0),
    ),
    case("argmax", Input((3, 40), (2, 300), integers(0, 3)), axis=1),
    case("argmax", Input((2, 3, 2, 2, 3)), axis=0),
    case("argmax_channel", Input((3, 5), (2, 7))),
    several(
        "cumsum",
        [cube()],
        node("cumsum", axis=1),
        node("cumsum", axis=1, dtype="int32"),
        since=10600,
    ),
    case("cumsum", Input((3, 7)), since=10600),
    several(
        "take",
        [cube(), Input((2, 6), (4, 3), WILD)],
        "take",
        node("take", axis=1, mode="wrap"),
        node("take", axis=-1, mode="wrap"),
        node("take", axis=2),
    ),
    several(
        "pick",
        [cube(), Input((2, 5), (3, 5), WILD), Input((2, 1, 4), (3, 1, 7), WILD)],
        node("pick", 0, 1),
        node("pick", 0, 1, mode="wrap", keepdims=True),
        node("pick", 0, 2, axis=1),
    ),
    typed(case("batch_take", Input((4, 5), (6, 3)), Input((4,), (6,), WILD)), "int32", "x1"),
    several(
        "gather-nd",
        [cube(), Input((2, 6), (2, 3), integers(0, 2)), Input((3, 2, 2), draw=integers(0, 2))],
        node("gather_nd", 0, 1),
        node("gather_nd", 0, 2),
    ),
    case(
        "scatter_nd", Input((3, 2)), fixed(np.array([[0, 2, 1], [3, 0, 3]], "f4")), shape=(3, 4, 2)
    ),
    several(
        "one-hot",
        [Input((2, 6), (4, 3), integers(-2, 7))],
        node("one_hot", depth=5),
        node("one_hot", depth=3, on_value=4, off_value=-1, dtype="int32"),
    ),
    several(
        "where",
        [cube(integers(-1, 2)), cube(), cube(), Input((2,), (3,), integers(0, 2))],
        node("where", 0, 1, 2),
        node("where", 3, 1, 2),
    ),
    several(
        "diag",
        [Input((3,), (4,)), Input((2, 4, 3), (3, 4, 3))],
        *(node("diag", 0, k=k) for k in (0, 1, -2)),
        *(node("diag", 1, k=k, axis1=2, axis2=1) for k in (0, 1, -2)),
    ),
    several(
        "topk",
        [cube(distinct)],
        "topk",
        node("topk", k=3, ret_typ="both", slots=2),
        node("topk", k=2, axis=1, ret_typ="value", is_ascend=True),
        node("topk", k=2, axis=0, dtype="int32"),
        node("topk", k=2, axis=1, ret_typ="mask"),
        node("topk", k=4, axis=None, ret_typ="both", slots=2),
    ),
    several(
        "sort",
        [cube(distinct)],
        node("sort", axis=1),
        node("sort", axis=1, is_ascend=False),
        node("argsort", axis=1),
        node("argsort", axis=1, is_ascend=False, dtype="int32"),
    ),
    several(
        "dot",
        [
            MATRICES[0],
            Weight((4, 2, 3), eighths),
            Weight((5, 4), eighths),
            Input((4,), None, eighths),
        ],
        node("dot", 0, 1),
        node("dot", 0, 2, transpose_b=True),
        node("dot", 1, 1, transpose_a=True),
        node("dot", 0, 0, transpose_a=True),
        node("dot", 0, 3),
        node("dot", 3, 1),
        node("dot", 3, 3),
    ),
    several(
        "batch-dot",
        MATRICES,
        "batch_dot",
        node("batch_dot", transpose_b=True),
        node("batch_dot", 0, 0, transpose_a=True),
        node("linalg_gemm2", alpha=0.5, transpose_b=True),
        node("linalg_gemm2", 0, 0, axis=0, transpose_a=True),
        node("linalg_gemm", 0, 1, 0, alpha=2, beta=-1),
    ),
]
