"""The operators that Gluon writes in NumPy mode."""

from dataclasses import replace

from mxtrt.graph.core import call
from tests.ops import cases_elementwise as elementwise
from tests.ops.cases_elementwise import ANY, DIVISORS, FEW, POSITIVE, UNIT, WHOLE, named, scalars
from tests.ops.cases_gathering import MATRICES, cube, eighths
from tests.ops.cases_shapes import IMAGE, THIN, graph_of
from tests.ops.harness import Weight
from tests.ops.several import node, several, typed


def created():
    graph = graph_of(
        call("_npi_zeros", "zeros", shape=(2, 3)),
        call("_npi_ones", "ones", shape=(2,), dtype="int32"),
        call("_npi_full", "full", shape=(1, 2), value=2.5),
    )
    used = several("created", [ANY], node("_npi_full_like", fill_value=3))
    outputs = graph_of(*graph.outputs, *used.graph.outputs)
    return replace(used, name="numpy-created", graph=outputs)


COMPARISONS = named(
    "_npi_", ["equal", "not_equal", "greater", "greater_equal", "less", "less_equal"]
)
REDUCTIONS = ["_np_sum", "_np_prod", "_np_max", "_np_min", "_npi_mean"]

ROWS = [
    several(
        "numpy-maths",
        [ANY, POSITIVE, UNIT],
        *(node(f"_npi_{name}", 0) for name in elementwise.EVERYWHERE),
        *(node(f"_npi_{name}", 1) for name in elementwise.ABOVE_ONE),
        *(node(f"_npi_{name}", 2) for name in elementwise.BELOW_ONE),
    ),
    typed(
        several(
            "numpy-division",
            [WHOLE, DIVISORS],
            "_npi_true_divide",
            node("_npi_true_divide_scalar", 0, scalar=2),
            node("_npi_rtrue_divide_scalar", 1, scalar=2),
            node("_npi_multiply_scalar", 0, scalar=0.5, is_int=False),
        ),
        "int32",
    ),
    several(
        "numpy-conditions",
        [FEW, FEW],
        *COMPARISONS,
        *scalars(COMPARISONS, scalar=0),
        node("_npi_logical_not", 0),
        node("Cast", 0, dtype="bool"),
        node("_npi_where", 0, 1, 0),
        node("_npi_where_lscalar", scalar=5),
        node("_npi_where_rscalar", scalar=5),
    ),
    several(
        "numpy-shapes",
        [THIN, IMAGE],
        node("_np_reshape", 1, newshape=(-1, 4)),
        node("_npx_reshape", 0, newshape=(-2, -3, -4)),
        node("_npx_reshape", 1, newshape=(-2, -6, 2, -1, -5)),
        node("_npx_reshape", 1, newshape=(-1, -2), reverse=True),
        node("_np_squeeze", 0, axis=1),
        node("_npi_flip", 1, axis=(1, 2)),
        node("_npi_concatenate", 1, 1, axis=-1, num_args=2),
        node("_npi_concatenate", axis=None, num_args=2),
    ),
    several(
        "numpy-reductions",
        [cube(), Weight((5, 1))],
        *(node(op, 0, axis=1) for op in REDUCTIONS),
        node("_npi_argmax", 0, axis=1),
        node("_npi_argmin", 0, axis=-1),
        node("_npi_broadcast_to", 1, shape=(2, 5, 3)),
    ),
    several(
        "numpy-products",
        [*MATRICES, Weight((4,), eighths)],
        node("_npi_matmul", 0, 1),
        node("_np_dot", 0, 1),
        node("_np_dot", 0, 2),
    ),
    created(),
]
CASES = [replace(row, since=10700) for row in ROWS]
