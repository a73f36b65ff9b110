"""Operators of two operands. Each comes in an elementwise, a broadcasting and a scalar form."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim
from mxtrt.export.values import BOOL, FLOAT, INT64, Value, ops_between
from mxtrt.ops.casts import promoted, truth
from mxtrt.ops.registry import lowering

Rule = Callable[[Value, Value], Value]


def common_shape(parts: Sequence[Value], but: int | None = None) -> list[Dim]:
    """The shape that all parts must have, on every axis `but` one.

    A constant may have size 1 instead: that is how a size that MXNet infers arrives here.
    """
    if len({part.rank for part in parts}) > 1:
        raise ValueError("the inputs must have the same number of dimensions")
    shape = list(parts[0].shape)
    for axis, size in enumerate(shape):
        if axis == but or all(x.shape[axis] == size for x in parts):
            continue
        sizes = [x.shape[axis] for x in parts if x.shape[axis] != 1 or not _is_constant(x)]
        known = {size for size in sizes if isinstance(size, int)}
        if len(known) > 1:
            raise ValueError(f"the inputs must have the same size on axis {axis}")
        shape[axis] = [*known, *sizes][0]
    return shape


def _is_constant(x: Value) -> bool:
    """Whether no input reaches `x`. A large constant stays unfolded."""
    values = [x, *(value for op in ops_between((), [x]) for value in op.operands)]
    return all(value.op or value.const is not None for value in values)


def _divide(a: Value, b: Value) -> Value:
    """Integers round toward zero. Dividing one by zero, which crashes MXNet, leaves it as it is."""
    return a / (b if b.dtype == FLOAT else _nonzero(b))


def _true_divide(a: Value, b: Value) -> Value:
    return a.g.cast(a, FLOAT) / a.g.cast(b, FLOAT)


def _nonzero(x: Value) -> Value:
    return x.g.Where(x.g.Equal(x, 0), 1, x)


def _modulo(a: Value, b: Value) -> Value:
    """The remainder with the sign of `b`, or 0 where `b` is 0."""
    g, divisor = a.g, _nonzero(b)
    # Rounding to nearest keeps exact multiples exact, however the GPU's division errs.
    rest = a - divisor * (g.Round(a / divisor) if a.dtype == FLOAT else a / divisor)
    if b.const is not None and (b.const > 0).all():
        return g.Where(rest < 0, rest + b, rest)
    crossed = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    return g.Where(g.Equal(b, 0), 0, g.Where(crossed, rest + b, rest))


def _power(a: Value, b: Value) -> Value:
    g = a.g
    if b.const is not None and b.rank == 0 and b.const == 2:
        return a * a
    power = g.Pow(g.cast(a, FLOAT), g.cast(b, FLOAT))
    if a.dtype == FLOAT:
        return power
    return g.cast(g.Where(b < 0, power, g.Round(power)), a.dtype)


def _hypot(a: Value, b: Value) -> Value:
    return a.g.cast(a.g.Sqrt(a.g.cast(a * a + b * b, FLOAT)), a.dtype)


def _logical(kind: str) -> Rule:
    return lambda a, b: a.g.op(kind, truth(a.g, a), truth(a.g, b))


def _apply(g: Builder, rule: Rule, lhs: Value, rhs: Value, keep_bool: bool) -> Value:
    """Outside NumPy mode, a comparison gives its answer in the type of its operands."""
    operands = promoted(g, lhs, rhs)
    dtype = operands[0].dtype
    result = rule(*(g.cast(x, INT64) if dtype == BOOL else x for x in operands))
    if result.dtype == BOOL:
        return result if keep_bool else g.cast(result, dtype)
    return truth(g, result) if dtype == BOOL and result.dtype != FLOAT else result


def _elementwise(rule: Rule, names: Sequence[str]) -> None:
    @lowering(*names)
    def elementwise(g: Builder, lhs: Value, rhs: Value) -> Value:
        shape = common_shape([lhs, rhs])
        result = _apply(g, rule, lhs, rhs, keep_bool=False)
        if (op := result.op) and result.shape != tuple(shape):  # ONNX cannot tell that they match
            return g.emit(op.kind, op.inputs, op.attrs, [(result.dtype, shape)])[0]
        return result


def _broadcast(rule: Rule, names: Sequence[str], keep_bool: bool = False) -> None:
    @lowering(*names)
    def broadcast(g: Builder, lhs: Value, rhs: Value) -> Value:
        return _apply(g, rule, lhs, rhs, keep_bool)


def _scalar(rule: Rule, names: Sequence[str], keep_bool: bool = False) -> None:
    @lowering(*names)
    def with_scalar(g: Builder, data: Value, *, scalar: float = 1, is_int: bool = True) -> Value:
        """The scalar takes the tensor's type, unless `is_int` is false: then both are floats."""
        dtype = FLOAT if not is_int else INT64 if data.dtype == BOOL else data.dtype
        with np.errstate(over="ignore", invalid="ignore"):
            return _apply(g, rule, data, g.const(scalar, dtype), keep_bool)


def _flipped(rule: Rule) -> Rule:
    return lambda a, b: rule(b, a)


# A rule, then its name in broadcast_NAME, in the old _Name and _NameScalar (which in lower case
# are _name and _name_scalar), and in NumPy mode's _npi_NAME and _npi_NAME_scalar.
_ARITHMETIC: list[tuple[Rule, str, str, str]] = [
    (operator.add, "add", "Plus", "add"),
    (operator.sub, "sub", "Minus", "subtract"),
    (operator.mul, "mul", "Mul", "multiply"),
    (_divide, "div", "Div", ""),
    (_modulo, "mod", "Mod", "mod"),
    (_power, "power", "Power", "power"),
    (_hypot, "hypot", "Hypot", "hypot"),
    (lambda a, b: a.g.Max(a, b), "maximum", "Maximum", "maximum"),
    (lambda a, b: a.g.Min(a, b), "minimum", "Minimum", "minimum"),
]
_PREDICATES: list[tuple[Rule, str, str]] = [
    (lambda a, b: a.g.Equal(a, b), "Equal", "equal"),
    (lambda a, b: ~a.g.Equal(a, b), "Not_Equal", "not_equal"),
    (operator.gt, "Greater", "greater"),
    (operator.ge, "Greater_Equal", "greater_equal"),
    (operator.lt, "Lesser", "less"),
    (operator.le, "Lesser_Equal", "less_equal"),
    (_logical("And"), "Logical_And", ""),
    (_logical("Or"), "Logical_Or", ""),
    (_logical("Xor"), "Logical_Xor", ""),
]
_FIRST_NAMES = {
    "add": ["elemwise_add", "_add", "_grad_add"],
    "sub": ["elemwise_sub", "_sub"],
    "mul": ["elemwise_mul"],
    "div": ["elemwise_div"],
}


def _register() -> None:
    for rule, name, old, numpy in _ARITHMETIC:
        short = old.lower()
        spellings = dict.fromkeys([f"broadcast_{name}", f"broadcast_{short}"])
        _elementwise(rule, [*_FIRST_NAMES.get(name, []), f"_{short}", f"_{old}"])
        _broadcast(rule, [*spellings, *([f"_npi_{numpy}"] if numpy else [])])
        for r, form in [("", rule), ("r", _flipped(rule))]:
            if not r or name in ("sub", "div", "mod", "power"):
                names = [f"_{r}{short}_scalar", f"_{r.upper()}{old}Scalar"]
                _scalar(form, [*names, *([f"_npi_{r}{numpy}_scalar"] if numpy else [])])
    _broadcast(_true_divide, ["_npi_true_divide"])
    _scalar(_true_divide, ["_npi_true_divide_scalar"])
    _scalar(_flipped(_true_divide), ["_npi_rtrue_divide_scalar"])
    for rule, old, numpy in _PREDICATES:
        name = old.lower()
        _elementwise(rule, [f"_{name}", f"_{old}"])
        _broadcast(rule, [f"broadcast_{name}"])
        _scalar(rule, [f"_{name}_scalar", f"_{old.replace('_', '')}Scalar"])
        if numpy:
            _broadcast(rule, [f"_npi_{numpy}"], keep_bool=True)
            _scalar(rule, [f"_npi_{numpy}_scalar"], keep_bool=True)


_register()


@lowering("add_n", "ElementWiseSum", "_npx_add_n", ignores=["num_args"])
def add_n(g: Builder, first: Value, *others: Value) -> Value:
    common_shape([first, *others])
    return reduce(operator.add, others, first)
