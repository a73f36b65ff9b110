"""The network under construction. It is immutable, and whatever no output reaches is dropped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mxtrt.export.dims import Dim, Size, Term
from mxtrt.toposort import toposort

if TYPE_CHECKING:
    from mxtrt.export.builder import Builder

FLOAT, HALF, BOOL = np.dtype("float32"), np.dtype("float16"), np.dtype("bool")
INT32, INT64, UINT8 = np.dtype("int32"), np.dtype("int64"), np.dtype("uint8")


def _binary(kind: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        return self.g.op(kind, other, self) if reflected else self.g.op(kind, self, other)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor: a network input, a constant (`const`), or an output of `op`."""

    g: Builder = field(repr=False)
    dtype: np.dtype
    extents: tuple[int | Term, ...]
    op: Op | None = field(default=None, repr=False)
    const: np.ndarray | None = field(default=None, repr=False)

    @cached_property
    def shape(self) -> tuple[Dim, ...]:
        # Sizes are read from this very tensor, so a segment needs no tensor from far upstream.
        return tuple(
            Size(extent, partial(self.g.op, "Shape", self, start=axis, end=axis + 1))
            if isinstance(extent, Term)
            else extent
            for axis, extent in enumerate(self.extents)
        )

    @property
    def rank(self) -> int:
        return len(self.extents)

    @property
    def is_static(self) -> bool:
        return not any(isinstance(extent, Term) for extent in self.extents)

    def made_by(self, *kinds: str) -> Op | None:
        return self.op if self.op and self.op.kind in kinds else None

    __array_ufunc__ = None  # so that `array * value` comes here
    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__ = _binary("And"), _binary("Or")

    def __neg__(self) -> Value:
        return self.g.op("Neg", self)

    def __invert__(self) -> Value:
        return self.g.op("Not", self)


@dataclass(eq=False)
class Op:
    """An ONNX node, a primitive of ours, or a node left to MXNet. `origin` is the MXNet name."""

    kind: str
    inputs: tuple[Value | None, ...] = field(repr=False)
    attrs: Mapping[str, Any]
    origin: str
    outputs: tuple[Value, ...] = field(default=(), repr=False)

    @property
    def operands(self) -> list[Value]:
        """Every value that it reads, those that a loop body captures included."""
        body = self.attrs.get("body")
        return [value for value in self.inputs if value] + list(body.captured if body else ())


@dataclass(frozen=True)
class Body:
    """The body of a Loop. It reads `captured` from the enclosing network."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    captured: tuple[Value, ...]


def ops_between(inputs: Collection[Value], outputs: Iterable[Value]) -> list[Op]:
    """The ops that compute `outputs` from `inputs`, in order."""
    given = set(inputs)

    def producers(values: Iterable[Value]) -> Iterable[Op]:
        return (value.op for value in values if value.op and value not in given)

    return toposort(producers(outputs), lambda op: producers(op.operands))


# Given an op and its new inputs: its new outputs, or None to keep it.
Visitor = Callable[[Op, list[Any]], Value | Sequence[Value] | None]


@dataclass(frozen=True, eq=False)
class Network:
    """The part of a builder's work that lies between named inputs and named outputs."""

    g: Builder
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]

    @cached_property
    def ops(self) -> list[Op]:
        return ops_between(self.inputs.values(), self.outputs.values())

    @cached_property
    def readers(self) -> Mapping[Value, list[Op | None]]:
        """Who reads each value. None stands for the caller."""
        readers: dict[Value, list[Op | None]] = defaultdict(list)
        for op in self.ops:
            for value in op.operands:
                readers[value].append(op)
        for value in self.outputs.values():
            readers[value].append(None)
        return readers

    def detached(self) -> Network:
        """A copy whose inputs have no producers, so that nothing added can reach behind them."""
        fresh = {name: self.g.input(v.dtype, v.extents) for name, v in self.inputs.items()}
        return self.rebuild(lambda op, operands: None, fresh)

    def rebuild(self, visit: Visitor, inputs: Mapping[str, Value] | None = None) -> Network:
        """A copy with ops replaced, inputs first. It is `self` where nothing changed."""
        moved = {self.inputs[name]: value for name, value in (inputs or {}).items()}
        for op in self.ops:
            self.g.origin = op.origin
            operands = [value and moved.get(value, value) for value in op.inputs]
            results = visit(op, operands)
            if results is None and tuple(operands) != op.inputs:
                results = self.g.copy(op, operands)
            if results is not None:
                moved.update(zip(op.outputs, [results] if isinstance(results, Value) else results))
        if not moved:
            return self
        outputs = {name: moved.get(value, value) for name, value in self.outputs.items()}
        return replace(self, inputs={**self.inputs, **(inputs or {})}, outputs=outputs)
