"""The `shapes` argument: for each input, the sizes that each dimension may take."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from mxtrt.errors import InputError

MAX_RANK, MAX_ELEMENTS = 8, 2**31 - 1  # TensorRT's own

T = TypeVar("T")
Shape = tuple[int, ...]
Shapes = tuple[Shape, ...]  # of a call's inputs
ShapesArgument = Mapping[str, Sequence[int | Sequence[int]]]


class ShapeRange(NamedTuple):
    """A TensorRT optimisation profile for one input."""

    min: Shape
    opt: Shape
    max: Shape

    @classmethod
    def exactly(cls, shape: Sequence[int]) -> ShapeRange:
        return cls(tuple(shape), tuple(shape), tuple(shape))

    @property
    def is_static(self) -> bool:
        return self.min == self.max

    def holds(self, shape: Shape) -> bool:
        return len(shape) == len(self.min) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max)
        )

    def __str__(self) -> str:
        """As the command line spells it: 1:8x3x416x416."""
        return "x".join(str(a) if a == b else f"{a}:{b}" for a, b in zip(self.min, self.max))


Ranges = dict[str, ShapeRange]


def parse_shapes(shapes: ShapesArgument | Ranges | None) -> Ranges:
    """Check `shapes` and fill it out. A dimension given as (min, max) is tuned for its max."""
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping):
        raise InputError(
            f"shapes={shapes!r} does not name its inputs; write shapes={{'data': (1, 3, 224, 224)}}"
        )
    return {name: _parse_input(name, dims) for name, dims in shapes.items()}


def require_shapes(names: Iterable[str], limits: Mapping[str, object]) -> None:
    if missing := [name for name in names if name not in limits]:
        raise InputError(
            f"no shape is known for {', '.join(map(repr, missing))}; "
            f"pass shapes={{{missing[0]!r}: (1, 3, 224, 224)}}, "
            f"or on the command line --shape {missing[0]}=1x3x224x224, with your own sizes"
        )


def other_layouts(shape: tuple[T, ...]) -> dict[str, tuple[T | int, ...]]:
    """What a shape that does not fit may have been meant as: advice, and the shape it gives."""
    guesses: dict[str, tuple[T | int, ...]] = {}
    if len(shape) == 3:
        advice = "it looks like one channels-last image; pass x.transpose(2, 0, 1)[None]"
        guesses[advice] = (1, shape[2], *shape[:2])
    if len(shape) >= 3:
        advice = "it looks channels-last; pass numpy.moveaxis(x, -1, 1)"
        guesses[advice] = (shape[0], shape[-1], *shape[1:-1])
    return {"it has no batch axis; add one with x[None]": (1, *shape), **guesses}


def _parse_input(name: str, dims: Any) -> ShapeRange:
    if isinstance(dims, ShapeRange):
        return dims
    try:
        triples = [_parse_dim(dim) for dim in dims]
    except (TypeError, ValueError):
        raise InputError(
            f"shapes[{name!r}] is {dims!r}; each dimension must be a positive int, "
            "(min, max) or (min, opt, max), in rising order"
        ) from None
    limits = ShapeRange(*(tuple(triple[i] for triple in triples) for i in range(3)))
    if len(triples) > MAX_RANK or math.prod(limits.opt) > MAX_ELEMENTS:
        raise InputError(
            f"shapes[{name!r}] is {dims!r}, but an input may have at most {MAX_RANK} dimensions "
            f"and {MAX_ELEMENTS:,} elements. For a wide range, name the usual size: (min, opt, max)"
        )
    return limits


def _parse_dim(dim: Any) -> tuple[int, int, int]:
    sizes = [operator.index(size) for size in (dim if isinstance(dim, Sequence) else [dim])]
    if not 1 <= len(sizes) <= 3 or sizes != sorted(sizes) or not 0 < sizes[0] <= sizes[-1] < 2**31:
        raise ValueError(dim)
    return sizes[0], sizes[min(1, len(sizes) - 1)], sizes[-1]
