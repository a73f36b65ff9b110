"""Matrix products."""

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Unsupported, product
from mxtrt.export.values import FLOAT, Value
from mxtrt.ops.registry import lowering


@lowering("_npi_matmul")
def matmul(g: Builder, a: Value, b: Value) -> Value:
    if a.dtype != FLOAT or b.dtype != FLOAT:
        raise Unsupported("TensorRT multiplies matrices of floats only")
    return g.MatMul(a, b)


@lowering("dot", ignores=["forward_stype"])
def dot(
    g: Builder, lhs: Value, rhs: Value, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    """Sums over the last axis of `lhs` and the first of `rhs`, or if transposed the other end."""
    a = g.move_axis(lhs, 0, -1) if transpose_a else lhs
    b = g.move_axis(rhs, -1, 0) if transpose_b else rhs
    rows = a if a.rank > 1 else g.unsqueeze(a, 0)
    result = matmul(g, rows, g.reshape(b, [b.shape[0], product(b.shape[1:])]))
    return g.reshape(result, a.shape[:-1] + b.shape[1:] or [1])


@lowering("batch_dot", "_npx_batch_dot", ignores=["forward_stype"])
def batch_dot(
    g: Builder, lhs: Value, rhs: Value, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    if lhs.rank != rhs.rank or lhs.rank < 2:
        raise ValueError("the inputs must be matrices with the same batch axes")
    a = g.move_axis(lhs, -1, -2) if transpose_a else lhs
    b = g.move_axis(rhs, -1, -2) if transpose_b else rhs
    return matmul(g, a, b)


@lowering("linalg_gemm2", "_linalg_gemm2")
def gemm2(
    g: Builder,
    a: Value,
    b: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    axis: int = -2,
) -> Value:
    """`axis` is that of the matrices' rows."""
    a, b = (g.move_axis(x, axis, -2) for x in (a, b))
    result = batch_dot(g, a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return g.move_axis(result if alpha == 1 else result * alpha, -2, axis)


@lowering("linalg_gemm", "_linalg_gemm")
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    beta: float = 1,
    axis: int = -2,
) -> Value:
    ab = gemm2(g, a, b, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    return ab + (c if beta == 1 else c * beta)
