"""Unary maths, arithmetic, comparisons and casts."""

from dataclasses import replace

import numpy as np

from mxtrt.graph.core import Graph, call
from tests.ops.harness import Input, Weight, integers, uniform
from tests.ops.several import fixed, node, several, typed


def image(draw):
    return Input((2, 3, 4, 5), (3, 3, 6, 2), draw)


def scalars(names, **attrs):
    return [node(f"{name}_scalar", 0, **attrs) for name in names]


def named(prefix, names):
    return [prefix + name for name in names]


ANY, POSITIVE, UNIT = image(uniform(-3, 3)), image(uniform(1.1, 4)), image(uniform(-0.95, 0.95))
WHOLE, FEW = image(integers(-20, 20)), image(integers(-1, 2))
HALVES = fixed(np.array([*np.arange(-3, 3, 0.25), 0.49999997, -0.49999997, 2**23 + 1], "f4"))
EDGES = fixed(np.array([0, 1e-8, 4e-8, 1e-6, 1 / 3, 1024.5, 1025.5, 2047.9, 65519, 65521], "f4"))

EVERYWHERE = ["exp", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "arctan", "arcsinh", "cbrt"]
EVERYWHERE += ["degrees", "radians"]
ABOVE_ONE = ["log", "log2", "log10", "log1p", "sqrt", "reciprocal", "arccosh"]
BELOW_ONE = ["arcsin", "arccos", "arctanh", "tan"]
ROUNDING = ["floor", "ceil", "trunc", "round", "rint"]
SIGNS = ["abs", "sign", "negative", "square", "relu", "logical_not"]
ARITHMETIC = ["plus", "minus", "mul", "div", "mod", "maximum", "minimum", "hypot"]
BROADCAST = named("broadcast_", ["add", "sub", *ARITHMETIC[2:]])
COMPARISONS = ["equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal"]
COMPARISONS += ["logical_and", "logical_or", "logical_xor"]
DIVISORS = image(lambda rng, shape: rng.choice([-7, -3, -1, 2, 3, 41], shape).astype("f4"))


def whole_quotients():
    """Exact multiples, which a division that is off by one bit rounds to the wrong side."""
    sizes, counts = np.mgrid[1:200, 0:64].astype("f4")
    operands = [fixed(sizes * counts), fixed(sizes), fixed(41 * counts)]
    row = several(
        "whole-quotients", operands, node("_div", 0, 1), node("_div_scalar", 2, scalar=41)
    )
    quotients = [*row.graph.outputs, call("_minus_scalar", "less", row.graph.outputs[1], scalar=1)]
    rounded = {
        f"{op}{i}": call(op, f"{op}{i}", edge)
        for i, edge in enumerate(quotients)
        for op in ("floor", "ceil")
    }
    return replace(row, graph=Graph(tuple(rounded.values()), tuple(rounded)))


CASES = [
    several("maths", [ANY], *EVERYWHERE, "sigmoid", "erf", "softsign"),
    several("maths-positive", [POSITIVE], *ABOVE_ONE, "rsqrt", "rcbrt", "gamma", "gammaln"),
    several("maths-unit", [UNIT], *BELOW_ONE, "erfinv"),
    several("maths-tiny", [image(uniform(-1e-5, 1e-5))], "expm1", "log1p"),
    several("gamma-negative", [fixed(np.arange(-3.75, 1, 0.5, "f4"))], "gamma", "gammaln"),
    several("rounding", [HALVES], *ROUNDING, *SIGNS),
    typed(several("unary", [WHOLE], *ROUNDING, *SIGNS, node("clip", a_min=-2, a_max=5)), "int32"),
    several(
        "piecewise",
        [ANY],
        node("clip", a_min=0, a_max=2),
        node("clip", a_min="-inf", a_max=1),
        node("smooth_l1", scalar=1),
        node("smooth_l1", scalar=2),
    ),
    several("elementwise", [WHOLE, DIVISORS], *named("_", ARITHMETIC), node("add_n", num_args=2)),
    typed(several("elementwise", [WHOLE, DIVISORS], *named("_", ARITHMETIC[:-1])), "int32"),
    typed(several("elementwise", [WHOLE, DIVISORS], *named("_", ARITHMETIC[:-1])), "int64"),
    several("broadcast", [WHOLE, Weight((3, 1, 1), DIVISORS.draw)], *BROADCAST),
    several("broadcast-both", [Input((2, 1, 4), (3, 1, 2)), Input((3, 1), (5, 1))], *BROADCAST[:3]),
    whole_quotients(),
    several("mod-zero", [WHOLE, FEW], "_mod"),
    several(
        "powers",
        [POSITIVE, ANY, image(integers(0, 4))],
        node("_power", 0, 1),
        node("broadcast_power", 1, 2),
        node("_power_scalar", 1, scalar=2),
        node("_power_scalar", 1, scalar=3),
        node("_power_scalar", 0, scalar=-0.5),
        node("_rpower_scalar", 1, scalar=2.5),
    ),
    typed(several("powers", [WHOLE, image(integers(0, 4))], "broadcast_power"), "int32"),
    several(
        "scalars",
        [DIVISORS],
        *scalars(named("_", [*ARITHMETIC, "rminus", "rdiv", "rmod"]), scalar=2.5),
        node("_mod_scalar", scalar=-2),
    ),
    typed(
        several(
            "scalars",
            [DIVISORS],
            *scalars(named("_", [*ARITHMETIC[:-1], "rminus", "rdiv", "rmod"]), scalar=-2.5),
        ),
        "int32",
    ),
    several(
        "comparisons",
        [FEW, FEW, Weight((3, 1, 1), FEW.draw)],
        *(node(f"_{name}", 0, 1) for name in COMPARISONS),
        *(node(f"broadcast_{name}", 0, 2) for name in COMPARISONS),
        *scalars(named("_", COMPARISONS), scalar=1),
    ),
    typed(several("comparisons", [FEW, FEW], *named("broadcast_", COMPARISONS)), "int64"),
    several(
        "casts",
        [image(uniform(-700, 700))],
        *(node("Cast", dtype=t) for t in ("uint8", "int8", "int32", "int64", "float64")),
    ),
    several(
        "cast-float16",
        [image(uniform(-700, 700)), EDGES],
        *(node("Cast", place, dtype="float16") for place in (0, 1)),
    ),
    several(
        "identities",
        [ANY],
        "_copy",
        "BlockGrad",
        node("cast_storage", stype="default"),
        node("_contrib_gradientmultiplier", scalar=2),
        node("amp_cast", dtype="float32"),
        node("amp_multicast", 0, 0, num_outputs=2, slots=2),
    ),
]
