"""Dimensions: an int where the size is known, a `Size` where only the running graph knows it."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, NoReturn

if TYPE_CHECKING:
    from mxtrt.export.values import Value

_LONGEST = 1 << 26  # a sequence is stored in the model, element by element


class Unsupported(Exception):
    """Raised by a lowering for a case that it cannot express. The text gives the reason."""


class NeedsStaticSize(Unsupported):
    def __init__(self) -> None:
        super().__init__("needs a fixed size in a dimension that was given a range")


class Term(NamedTuple):
    """What is known about a dynamic size: a product of symbols, so that reshapes can cancel."""

    factor: int
    symbols: tuple[str, ...]

    def __str__(self) -> str:
        return "*".join(self.symbols if self.factor == 1 else (str(self.factor), *self.symbols))


class Size:
    """A dynamic, non-negative size. It does `+ - * // %` with ints and other sizes.

    Two sizes are equal when they are known to be. Asking for its order or its int raises
    NeedsStaticSize, so a lowering that cannot work without one is refused by name.
    """

    def __init__(self, term: Term, compute: Callable[[], Value]) -> None:
        self.term, self._compute = term, compute

    @cached_property
    def value(self) -> Value:
        """The size in the graph: int64, of shape (1,)."""
        return self._compute()

    def __repr__(self) -> str:
        return str(self.term)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.term == other.term

    def __hash__(self) -> int:
        return hash(self.term)

    def __mul__(self, other: Dim) -> Dim:
        if other in (0, 1):
            return self if other == 1 else 0
        term = _term(other)
        symbols = tuple(sorted(self.term.symbols + term.symbols))
        return _derived("Mul", self, other, Term(self.term.factor * term.factor, symbols))

    def __floordiv__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        term = _term(other)
        mine, theirs = Counter(self.term.symbols), Counter(term.symbols)
        if self.term.factor % term.factor or theirs - mine:
            return _derived("Div", self, other)
        factor, symbols = self.term.factor // term.factor, tuple(sorted((mine - theirs).elements()))
        return _derived("Div", self, other, Term(factor, symbols)) if symbols else factor

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else _derived("Add", self, other)

    def __sub__(self, other: Dim) -> Dim:
        return self if other == 0 else 0 if other == self else _derived("Sub", self, other)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rsub__(self, other: int) -> Dim:
        return _derived("Sub", other, self)

    def __rfloordiv__(self, other: int) -> Dim:
        return _derived("Div", other, self)

    def _refuse(self, *_: object) -> NoReturn:
        raise NeedsStaticSize

    __rmul__ = __mul__
    __radd__ = __add__
    __lt__ = __le__ = __gt__ = __ge__ = __index__ = __float__ = __truediv__ = __rtruediv__ = _refuse


Dim = int | Size


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def checked_length(count: int) -> int:
    """`count`, if a constant may be that long."""
    if count < 0:
        raise ValueError("its length would be negative")
    if count > _LONGEST:
        raise Unsupported(f"a length of {count} is over the limit of {_LONGEST}")
    return count


def smaller(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Size) or isinstance(b, Size):
        return a if a == b else _derived("Min", a, b)
    return min(a, b)


def larger(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Size) or isinstance(b, Size):
        return a if a == b else _derived("Max", a, b)
    return max(a, b)


def _term(dim: Dim) -> Term:
    return dim.term if isinstance(dim, Size) else Term(dim, ())


def _derived(kind: str, a: Dim, b: Dim, term: Term | None = None) -> Size:
    def compute() -> Value:
        operands = [dim.value if isinstance(dim, Size) else [dim] for dim in (a, b)]
        g = next(dim.value.g for dim in (a, b) if isinstance(dim, Size))
        return g.op(kind, *operands)

    digest = hashlib.blake2b(repr((_term(a), _term(b))).encode(), digest_size=8).hexdigest()
    return Size(term or Term(1, (f"{kind}{digest}",)), compute)
