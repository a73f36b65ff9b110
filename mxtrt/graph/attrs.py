"""MXNet's attribute strings as Python values."""

import ast
import re
import types
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from mxtrt.graph.core import Node

# By MXNet's type flag. The flag after the last, 12, is bfloat16, which NumPy lacks.
DTYPES = tuple(map(np.dtype, "f4 f8 f2 u1 i4 i1 i8 ? i2 u2 u4 u8".split()))  # noqa: SIM905

# Training hints appear bare, __wrapped__, or after an argument's name (weight_lr_mult).
_HINT = re.compile(r"__.*__|(.*_)?(lr_mult|wd_mult|ctx_group|force_mirroring|mirror_stage)")
_PYTHON2_LONG = re.compile(r"(?<=\d)L\b")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_MAX_LENGTH = 100_000


def operator_attrs(node: Node) -> dict[str, str]:
    """The attributes that belong to the operator, without training hints."""
    return {key: text for key, text in node.attrs.items() if not _HINT.fullmatch(key)}


def declared_dtype(variable: Node) -> np.dtype | None:
    """The type that the symbol gives a variable, if it gives one."""
    flags = {str(flag): dtype for flag, dtype in enumerate(DTYPES)}
    return flags.get(variable.attrs.get("__dtype__", ""))


def attr(node: Node, key: str, kind: Any, default: Any = None) -> Any:
    """One attribute of `node` as `kind`, or `default` where the node does not set it."""
    return parse(node.attrs[key], kind) if key in node.attrs else default


def parse(text: str, kind: Any) -> Any:
    """`text` as the annotation `kind`: bool, int, float, str, Literal, tuple[X, ...] or a union.

    Raises ValueError, saying what was expected.
    """
    text, origin, args = text.strip(), get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        if text == "None" and type(None) in args:
            return None
        return parse(text, args[0])
    if origin is Literal:
        if text not in args:
            raise ValueError(f"expected one of {', '.join(args)}")
        return text
    if origin is tuple:
        return tuple(parse(str(item), args[0]) for item in _items(text))
    if kind is bool:
        if text.lower() not in _BOOLEANS:
            raise ValueError("expected true or false")
        return _BOOLEANS[text.lower()]
    if kind is int:
        number = float(text.removesuffix("L"))
        if not number.is_integer():
            raise ValueError("expected an integer")
        return int(text) if text.lstrip("-").isdigit() else int(number)
    if kind is float:
        return float(_BOOLEANS.get(text.lower(), text))
    return text


def _items(text: str) -> tuple[Any, ...]:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"expected at most {_MAX_LENGTH} characters")
    try:
        value = ast.literal_eval(_PYTHON2_LONG.sub("", text))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ValueError("expected a tuple of numbers") from None
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)
