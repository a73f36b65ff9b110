"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable

from mxtrt.export.builder import Builder
from mxtrt.export.values import FLOAT, Value
from mxtrt.ops.casts import truth
from mxtrt.ops.registry import lowering

Formula = Callable[[Builder, Value], Value]

_SMALL = 0.01  # below this, adding 1 loses more digits than a short series does


def _operator(kind: str) -> Formula:
    return lambda g, x: g.op(kind, x)


def _cbrt(g: Builder, x: Value) -> Value:
    return g.Sign(x) * g.Pow(g.Abs(x), g.const(1 / 3))


def _expm1(g: Builder, x: Value) -> Value:
    return g.Where(g.Abs(x) < _SMALL, x * (1 + x * (1 / 2 + x / 6)), g.Exp(x) - 1)


def _log1p(g: Builder, x: Value) -> Value:
    return g.Where(g.Abs(x) < _SMALL, x * (1 - x * (1 / 2 - x / 3)), g.Log(1 + x))


def _truncate(g: Builder, x: Value) -> Value:
    return g.Where(x < 0, g.Ceil(x), g.Floor(x))


def _round(g: Builder, x: Value) -> Value:
    """Halves go away from zero."""
    whole = _truncate(g, x)
    return g.Where(g.Abs(x - whole) >= 0.5, whole + g.Sign(x), whole)


def _rint(g: Builder, x: Value) -> Value:
    """Halves go down."""
    below, above = g.Floor(x), g.Ceil(x)
    return g.Where(x - below <= above - x, below, above)


# Computed in floats. An integer tensor gets the result truncated, except in NumPy mode.
_REAL: dict[str, Formula] = {
    **{name: _operator(name.title()) for name in ("exp", "log", "sqrt", "reciprocal")},
    **{name: _operator(name.title()) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": _operator(f"A{name}") for name in ("sin", "cos", "tan")},
    **{f"arc{name}": _operator(f"A{name}") for name in ("sinh", "cosh", "tanh")},
    "cbrt": _cbrt,
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": lambda g, x: g.Log(x) / math.log(2),
    "log10": lambda g, x: g.Log(x) / math.log(10),
    "degrees": lambda g, x: x * math.degrees(1),
    "radians": lambda g, x: x * math.radians(1),
}
_NEURAL: dict[str, Formula] = {
    "sigmoid": _operator("Sigmoid"),
    "erf": _operator("Erf"),
    "softsign": _operator("Softsign"),
    "rsqrt": lambda g, x: g.Reciprocal(g.Sqrt(x)),
    "rcbrt": lambda g, x: g.Reciprocal(_cbrt(g, x)),
}
_ROUNDING: dict[tuple[str, ...], Formula] = {
    ("floor", "_npi_floor"): _operator("Floor"),
    ("ceil", "_npi_ceil"): _operator("Ceil"),
    ("trunc", "fix", "_npi_trunc", "_npi_fix"): _truncate,
    ("round", "_contrib_round_ste"): _round,
    ("rint", "_npi_rint"): _rint,
}
_ANY_TYPE: dict[tuple[str, ...], Formula] = {
    ("abs", "_npi_abs", "_npi_absolute"): _operator("Abs"),
    ("sign", "_npi_sign", "_contrib_sign_ste"): _operator("Sign"),
    ("negative", "_npi_negative"): _operator("Neg"),
    ("square", "_npi_square"): lambda g, x: x * x,
    ("relu", "_npx_relu"): lambda g, x: g.Relu(x) if x.dtype == FLOAT else g.Max(x, 0),
    ("logical_not",): lambda g, x: g.cast(~truth(g, x), x.dtype),
}


def _real(formula: Formula, *names: str) -> None:
    @lowering(*names)
    def real(g: Builder, data: Value) -> Value:
        return g.cast(formula(g, g.cast(data, FLOAT)), data.dtype)


def _rounding(formula: Formula, *names: str) -> None:
    @lowering(*names)
    def rounding(g: Builder, data: Value) -> Value:
        return formula(g, data) if data.dtype == FLOAT else data


def _register() -> None:
    for name, formula in {**_REAL, **_NEURAL}.items():
        _real(formula, name)
    for names, formula in _ROUNDING.items():
        _rounding(formula, *names)
    for names, formula in _ANY_TYPE.items():
        lowering(*names)(formula)


_register()


@lowering("clip", "_npi_clip")
def clip(g: Builder, data: Value, *, a_min: float, a_max: float) -> Value:
    return g.Clip(data, a_min, a_max)
