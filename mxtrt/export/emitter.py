"""Adds ops to a network: coerces operands, infers types, and folds constants."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from mxtrt.export import semantics
from mxtrt.export.dims import Dim, Size, Term
from mxtrt.export.values import FLOAT, INT64, Op, Value

if TYPE_CHECKING:
    from mxtrt.export.builder import Builder

# Folding may not blow a constant up past this many elements: TensorRT broadcasts for free.
_FOLD_GROWTH = 1 << 18

TensorType = tuple[np.dtype, Sequence[Dim | Term]]


class Emitter:
    """`g.Conv(x, w, strides=[2, 2])` adds any ONNX operator of opset 17.

    An operand may be a Value, None, a NumPy array, a number, a Size, or a list of numbers and
    Sizes. All but a Value take the dtype of the operand that ONNX wants them to match, and are
    int64 or float32 where there is none. Two keywords are not attributes: `outputs=2` returns
    a tuple, and `shape=` states the output shape where ONNX cannot infer it.
    """

    def __init__(self) -> None:
        self.origin = ""
        self._terms: dict[str, Term] = {}
        self._symbols = itertools.count()

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return partial(self.op, kind)

    def op(
        self,
        kind: str,
        *operands: Any,
        outputs: int | None = None,
        shape: Sequence[Dim] | None = None,
        **attrs: Any,
    ) -> Any:
        inputs, count = self._coerce(kind, operands), outputs or 1
        attrs = {key: value for key, value in attrs.items() if value is not None}
        types = [
            (dtype, self._extents(kind, dims) if shape is None else shape)
            for dtype, dims in semantics.infer(kind, inputs, attrs, count)
        ]
        results = self._fold(kind, inputs, attrs, types) or self.emit(kind, inputs, attrs, types)
        return results if outputs else results[0]

    def emit(
        self,
        kind: str,
        inputs: Sequence[Value | None],
        attrs: Mapping[str, Any],
        types: Sequence[TensorType],
    ) -> tuple[Value, ...]:
        """Add an op whose output types are known. Nothing is inferred or folded."""
        op = Op(kind, tuple(inputs), attrs, self.origin)
        op.outputs = tuple(self._value(dtype, shape, op=op) for dtype, shape in types)
        return op.outputs

    def copy(self, op: Op, inputs: Sequence[Value | None], **changed: Any) -> tuple[Value, ...]:
        """`op` again, on other inputs or with `changed` attributes that keep its output types."""
        types = [(value.dtype, value.extents) for value in op.outputs]
        return self.emit(op.kind, inputs, {**op.attrs, **changed}, types)

    def input(self, dtype: np.dtype, shape: Sequence[Dim | Term]) -> Value:
        return self._value(dtype, shape)

    def const(self, data: Any, dtype: np.dtype | None = None) -> Value:
        """A constant. Floats are float32 unless `dtype` says otherwise."""
        array = np.asarray(data)
        if array.dtype == object:
            raise ValueError("a number is too large for 64 bits")
        if dtype is None:
            dtype = FLOAT if array.dtype.kind == "f" else array.dtype
        if array.dtype.kind == "i" and not isinstance(data, (np.ndarray, np.generic)):
            array = np.asarray(data, INT64)
        array = array.astype(dtype, copy=False)
        return self._value(array.dtype, array.shape, const=array)

    def cast(self, x: Value, dtype: Any) -> Value:
        dtype = np.dtype(dtype)
        return x if x.dtype == dtype else self.op("Cast", x, to=semantics.element_type(dtype))

    def tensor(self, operand: Any, dtype: np.dtype | None = None) -> Value:
        """Any operand as a Value: a Size becomes a scalar, and a list a vector."""
        if isinstance(operand, Value):
            return operand
        sizes = INT64 if dtype is None else dtype
        if isinstance(operand, Size):
            return self.cast(self.op("Squeeze", operand.value, [0]), sizes)
        if isinstance(operand, (list, tuple)) and any(isinstance(d, Size) for d in operand):
            parts = [d.value if isinstance(d, Size) else self.const([d], INT64) for d in operand]
            return self.cast(self.op("Concat", *parts, axis=0), sizes)
        return self.const(operand, sizes if np.size(operand) == 0 else dtype)

    def _coerce(self, kind: str, operands: Sequence[Any]) -> list[Value | None]:
        variables = [semantics.type_variable(kind, i) for i in range(len(operands))]
        dtypes = {t: x.dtype for t, x in zip(variables, operands) if isinstance(x, Value)}
        inputs = [
            None if x is None else self.tensor(x, dtypes.get(t))
            for t, x in zip(variables, operands)
        ]
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs

    def _value(self, dtype: np.dtype, shape: Sequence[Dim | Term], **source: Any) -> Value:
        extents = tuple(
            d.term if isinstance(d, Size) else d if isinstance(d, Term) else int(d) for d in shape
        )
        if any(isinstance(extent, int) and extent < 0 for extent in extents):
            raise ValueError("the input is too small: the result would have a negative size")
        self._terms.update((str(extent), extent) for extent in extents if isinstance(extent, Term))
        return Value(cast("Builder", self), np.dtype(dtype), extents, **source)

    def _extents(self, kind: str, dims: list[int | str | None] | None) -> list[int | Term]:
        if dims is None:
            raise AssertionError(f"ONNX cannot infer the rank of this {kind}: pass shape=")
        return [
            dim
            if isinstance(dim, int)
            else self._terms.get(dim or "") or Term(1, (f"d{next(self._symbols)}",))
            for dim in dims
        ]

    def _fold(
        self,
        kind: str,
        inputs: Sequence[Value | None],
        attrs: Mapping[str, Any],
        types: Sequence[TensorType],
    ) -> tuple[Value, ...] | None:
        given = [value for value in inputs if value]
        if kind == "Shape":
            extents = given[0].extents[attrs.get("start") : attrs.get("end")]
            known = all(isinstance(extent, int) for extent in extents)
            return (self.const(extents, INT64),) if known else None
        arrays = [value.const for value in given if value.const is not None]
        if len(arrays) < len(given):
            return None
        size = math.prod(dim for dim in types[0][1] if isinstance(dim, int))
        if size > _FOLD_GROWTH + sum(array.size for array in arrays):
            return None
        results = semantics.evaluate(kind, inputs, attrs, len(types))
        return tuple(self.const(array, array.dtype) for array in results) if results else None
