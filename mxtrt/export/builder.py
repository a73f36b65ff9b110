"""The `g` of every lowering: ONNX operators, and shape helpers for static and dynamic sizes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxtrt.export.dims import Dim, Size, checked_length, larger, product, smaller
from mxtrt.export.emitter import Emitter
from mxtrt.export.values import FLOAT, INT32, UINT8, Value


def compute_type(dtype: Any) -> np.dtype:
    """The type in which a network holds MXNet's `dtype`: TensorRT computes in no others."""
    dtype = np.dtype(dtype)
    if dtype.kind in "fb":
        return FLOAT if dtype.kind == "f" else dtype
    return INT32 if np.can_cast(dtype, INT32) else np.dtype("int64")


class Builder(Emitter):
    """Helpers leave out ops that would change nothing, and keep every size that is known.

    A lowering raises ValueError where MXNet would reject the node too, and Unsupported where
    MXNet could run it.
    """

    def __init__(self, loops: bool = True) -> None:
        super().__init__()
        self.loops = loops  # whether a lowering may use an operator that TensorRT runs as a loop
        self.primitives = itertools.count()  # lets two lowerings of a graph be matched up
        self.misfits: list[tuple[Value, tuple[int, ...]]] = []

    def op(self, kind: str, *operands: Any, **attrs: Any) -> Any:
        if kind in (
            "And",
            "Or",
            "Xor",
        ):  # TensorRT-RTX 1.4 cannot build these with a scalar constant
            x, other = sorted(map(self.tensor, operands), key=lambda v: v.const is not None)
            if x.const is None and other.const is not None and not other.rank:
                if bool(other.const) == (kind == "And"):
                    return x
                return ~x if kind == "Xor" else super().op(kind, x, ~x)
        return super().op(kind, *operands, **attrs)

    def weight(self, value: Value, shape: Sequence[Dim]) -> Value:
        """`value`, which must have `shape`. A misfit is noted, so that one error lists them all."""
        expected = tuple(map(int, shape))
        if value.extents == expected:
            return value
        self.misfits.append((value, expected))
        return self.input(value.dtype, expected)

    def axis(self, x: Value, axis: int, extra: int = 0) -> int:
        """`axis` counted from the front, for a tensor with `extra` more axes than `x`."""
        rank = x.rank + extra
        if not -rank <= axis < rank:
            raise ValueError(f"axis {axis} is out of range for {rank} dimensions")
        return axis % rank

    def cast(self, x: Value, dtype: Any) -> Value:
        # A uint8 input arrives as uint8 -> float32 -> int32, and is usually cast straight back.
        to_int = x.made_by("Cast")
        if to_int and x.dtype == INT32 and np.dtype(dtype) == FLOAT:
            to_float = to_int.operands[0].made_by("Cast")
            if to_float and to_float.operands[0].dtype == UINT8:
                return to_int.operands[0]
        return super().cast(x, dtype)

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """Reshape to sizes, of which one may be -1. A 0 means zero."""
        dims, total = list(shape), product(x.shape)
        if -1 in dims:
            rest = product(dim for dim in dims if dim != -1)
            dims[dims.index(-1)] = total // rest if rest else 0
        count = product(dims)
        if isinstance(total, int) and isinstance(count, int) and total != count:
            raise ValueError(f"cannot reshape {x.shape} to {tuple(shape)}")
        if tuple(dims) == x.shape:
            return x
        if x.const is not None and isinstance(count, int):
            return self.const(x.const.reshape([int(dim) for dim in dims]), x.dtype)
        if 0 in dims:
            return self.Reshape(x, dims, shape=dims, allowzero=1)
        # ONNX's own 0 and -1 usually say it all, and then no size need be computed in the graph.
        codes = [
            0 if isinstance(d, Size) and x.shape[i : i + 1] == (d,) else d
            for i, d in enumerate(dims)
        ]
        dynamic = [i for i, code in enumerate(codes) if isinstance(code, Size)]
        if dynamic:
            codes[list(shape).index(-1) if -1 in shape else dynamic[-1]] = -1
        return self.Reshape(x, codes, shape=dims)

    def reshape_like(self, x: Value, like: Value) -> Value:
        return self.reshape(x, like.shape)

    def unsqueeze(self, x: Value, axis: int) -> Value:
        return self.Unsqueeze(x, [self.axis(x, axis, 1)])

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        perm = [self.axis(x, axis) for axis in perm]
        if sorted(perm) != list(range(x.rank)):
            raise ValueError(f"{tuple(perm)} is no order of {x.rank} axes")
        if inner := x.made_by("Transpose"):
            x, perm = inner.operands[0], [inner.attrs["perm"][axis] for axis in perm]
        return x if perm == sorted(perm) else self.Transpose(x, perm=perm)

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        perm = list(range(x.rank))
        perm.insert(self.axis(x, target), perm.pop(self.axis(x, source)))
        return self.transpose(x, perm)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        axis = self.axis(parts[0], axis)
        parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=axis)

    def slice(self, x: Value, axis: int, begin: Dim = 0, end: Dim | None = None) -> Value:
        """`x[begin:end]` along `axis`. An int follows Python's rules; a Size must be in range."""
        axis = self.axis(x, axis)
        size = x.shape[axis]

        def within(index: Dim) -> Dim:
            if isinstance(index, Size) or index == 0:
                return index
            return larger(size + index, 0) if index < 0 else smaller(index, size)

        start, stop = within(begin), size if end is None else within(end)
        if start == 0 and stop == size:
            return x
        length = stop - start
        shape = list(x.shape)
        shape[axis] = max(length, 0) if isinstance(length, int) else length
        return self.Slice(x, [begin], [2**31 - 1 if end is None else end], [axis], shape=shape)

    def expand(self, x: Value, shape: Sequence[Dim]) -> Value:
        """Broadcast to exactly `shape`."""
        return x if tuple(shape) == x.shape else self.Expand(x, list(shape), shape=shape)

    def full(self, shape: Sequence[Dim], fill: float, dtype: np.dtype = FLOAT) -> Value:
        return self.expand(self.const(np.full([1] * len(shape), fill), dtype), shape)

    def arange(self, count: Dim, dtype: np.dtype = FLOAT) -> Value:
        if isinstance(count, int):
            return self.const(np.arange(checked_length(count)), dtype)
        return self.cast(self.Range(0, count, 1, shape=[count]), dtype)

    def take_rows(self, table: Value, indices: Value) -> Value:
        """`table[b, indices[b, k]]` of a table (B, N) or (B, N, W). Negatives read row 0."""
        indices = self.Max(indices, 0)
        if table.rank == 3:
            shape = [*indices.shape, table.shape[2]]
            indices = self.expand(self.unsqueeze(indices, 2), shape)
        return self.GatherElements(table, indices, axis=1)
