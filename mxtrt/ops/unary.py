"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable

import numpy as np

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


def _gammaln(g: Builder, x: Value) -> Value:
    """Stirling's series four steps further on, and the reflection formula below zero."""
    z = g.Where(x < 0, 1 - x, x)
    far = z + 4
    series = (1 / 12 - (1 / 360 - 1 / (1260 * far * far)) / (far * far)) / far
    stirling = (far - 0.5) * g.Log(far) - far + math.log(math.tau) / 2 + series
    positive = stirling - g.Log(z * (z + 1)) - g.Log((z + 2) * (z + 3))
    sine = g.Abs(g.Sin(math.pi * (x - g.Round(x))))
    return g.Where(x < 0, g.Log(math.pi / sine) - positive, positive)


def _gamma(g: Builder, x: Value) -> Value:
    size = g.Exp(_gammaln(g, x))
    return g.Where((x < 0) & (g.Floor(x) > 2 * g.Floor(x / 2)), -size, size)


def _erfinv(g: Builder, x: Value) -> Value:
    """Winitzki's estimate, refined by Newton's method."""
    log = g.Log((1 - x) * (1 + x)) / 0.147
    middle = 2 / (math.pi * 0.147) + log * (0.147 / 2)
    y = g.Sign(x) * g.Sqrt(g.Relu(g.Sqrt(middle * middle - log) - middle))
    for _ in range(2):
        y = y - (g.Erf(y) - x) * g.Exp(y * y) * (math.sqrt(math.pi) / 2)
    return g.Where(g.Equal(g.Abs(x), 1), x * math.inf, y)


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
_SPECIAL: dict[tuple[str, ...], Formula] = {
    ("sigmoid", "_npx_sigmoid"): _operator("Sigmoid"),
    ("softsign",): _operator("Softsign"),
    ("erf", "_npx_erf"): _operator("Erf"),
    ("erfinv", "_npx_erfinv"): _erfinv,
    ("gamma", "_npx_gamma"): _gamma,
    ("gammaln", "_npx_gammaln"): _gammaln,
    ("rsqrt",): lambda g, x: g.Reciprocal(g.Sqrt(x)),
    ("rcbrt",): lambda g, x: g.Reciprocal(_cbrt(g, x)),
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
    ("_npi_logical_not",): lambda g, x: ~truth(g, x),
}


def _real(formula: Formula, *names: str) -> None:
    @lowering(*names)
    def real(g: Builder, data: Value) -> Value:
        return g.cast(formula(g, g.cast(data, FLOAT)), data.dtype)


def _numpy_real(formula: Formula, name: str) -> None:
    @lowering(name)
    def numpy_real(g: Builder, data: Value) -> Value:
        return formula(g, g.cast(data, FLOAT))


def _rounding(formula: Formula, *names: str) -> None:
    @lowering(*names)
    def rounding(g: Builder, data: Value) -> Value:
        return formula(g, data) if data.dtype == FLOAT else data


def _register() -> None:
    for name, formula in _REAL.items():
        _real(formula, name)
        _numpy_real(formula, f"_npi_{name}")
    for names, formula in _SPECIAL.items():
        _real(formula, *names)
    for names, formula in _ROUNDING.items():
        _rounding(formula, *names)
    for names, formula in _ANY_TYPE.items():
        lowering(*names)(formula)


_register()


@lowering("clip", "_npi_clip")
def clip(g: Builder, data: Value, *, a_min: float, a_max: float) -> Value:
    if data.dtype == FLOAT:
        if np.isfinite([a_min, a_max]).all():
            return g.Clip(data, a_min, a_max)
        return g.Min(g.Max(data, a_min), a_max)  # TensorRT's Clip wants finite bounds
    limits = np.iinfo(data.dtype)  # TensorRT clips floats only
    low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (a_min, a_max))
    return g.Min(g.Max(data, low), high)


@lowering("smooth_l1", "_npx_smooth_l1")
def smooth_l1(g: Builder, data: Value, *, scalar: float = 1) -> Value:
    size, knee = g.Abs(data), 1 / scalar**2
    return g.Where(size > knee, size - knee / 2, data * data * (0.5 / knee))
