"""Tracing a Gluon block to a symbol, without changing the block."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from mxtrt.errors import InputError

# An index into the flat outputs, None, or a list of these.
Nesting: TypeAlias = "int | list[Nesting] | None"


class Trace(NamedTuple):
    """All of a block's outputs as one symbol, how it nests them, and its inputs in call order."""

    symbol: Any
    nesting: Nesting
    inputs: tuple[str, ...]
    nested_inputs: bool


def regroup(nesting: Nesting, flat: Sequence[Any]) -> Any:
    """The outputs in `flat`, arranged as `nesting` says."""
    if isinstance(nesting, list):
        return [regroup(part, flat) for part in nesting]
    return None if nesting is None else flat[nesting]


def regrouper(nesting: Nesting) -> Callable[[list[Any]], Any]:
    """`regroup` for one nesting. The usual two take no Python code, which a short call notices."""
    if isinstance(nesting, int):
        return itemgetter(nesting)
    if isinstance(nesting, list) and nesting == list(range(len(nesting))):
        return list
    return partial(regroup, nesting)


def plain_nesting(count: int) -> Nesting:
    """How a symbol's outputs come back: one bare, several as a list."""
    return 0 if count == 1 else list(range(count))


def trace(block: Any, input_count: int | None) -> Trace:
    """Calls `block` for inference on symbols that are named as `export()` names them."""
    import mxnet as mx

    arguments, names = _arguments(block, input_count)
    inputs = [mx.sym.var(name) for name in names]
    if hasattr(mx, "npx") and mx.npx.is_np_array():
        inputs = [symbol.as_np_ndarray() for symbol in inputs]
    flat: list[Any] = []

    def flatten(value: Any) -> Nesting:
        if value is None:
            return None
        if isinstance(value, (list, tuple)):
            return [flatten(part) for part in value]
        if not isinstance(value, mx.sym.Symbol):
            raise TypeError(f"it returns a {type(value).__name__}")
        symbol = value.as_nd_ndarray() if hasattr(value, "as_nd_ndarray") else value
        start, count = len(flat), len(symbol.list_outputs())
        flat.extend(symbol[index] for index in range(count))
        return regroup(plain_nesting(count), range(start, start + count))

    try:
        with mx.autograd.pause(train_mode=False), mx.name.NameManager():
            nesting = flatten(block(*regroup(arguments, inputs)))
        if not flat:
            raise TypeError("it returns no array")
    except Exception as error:  # The block is the caller's own code.
        raise InputError(
            f"{type(block).__name__} cannot be traced with {len(names)} symbolic input(s): "
            f"{type(error).__name__}: {error}\nMake it a HybridBlock that runs after hybridize(), "
            "and run it once that way if it takes another number of inputs."
        ) from error
    return Trace(mx.sym.Group(flat), nesting, names, arguments != list(range(len(names))))


def _arguments(block: Any, count: int | None) -> tuple[Nesting, tuple[str, ...]]:
    """How the block's call nests its inputs, and their names."""
    from mxnet.gluon import SymbolBlock

    if isinstance(block, SymbolBlock):
        names = tuple(symbol.name for symbol in block._cached_graph[0])
        return list(range(len(names))), names
    numbers = itertools.count()

    def number(form: Any) -> Nesting:
        if isinstance(form, (list, tuple)):
            return [number(part) for part in form]
        return None if form == -1 else next(numbers)

    arguments = number([0] * count if count else _input_format(block))
    count = next(numbers)
    return arguments, ("data",) if count == 1 else tuple(f"data{index}" for index in range(count))


def _input_format(block: Any) -> list[Any]:
    """As Gluon notes a call: 0 for an array, -1 for None, and lists of these."""
    from mxnet.gluon.rnn import RecurrentCell

    if isinstance(block, RecurrentCell):
        return [0, [0] * len(block.state_info())]
    if hasattr(block, "state_info"):  # a recurrent layer, which notes if its last call had states
        states = -1 if getattr(block, "skip_states", True) else [0] * len(block.state_info())
        lengths = [0] if getattr(block, "_use_sequence_length", False) else []
        return [0, states, *lengths]
    if getattr(block, "_cached_graph", ()):
        return block._in_format
    return [0] * _required_inputs(block)


def _required_inputs(block: Any) -> int:
    if not hasattr(block, "hybrid_forward"):
        return 1
    _, *arguments = inspect.signature(block.hybrid_forward).parameters.values()
    required = [
        argument
        for argument in arguments
        if argument.kind is argument.POSITIONAL_OR_KEYWORD
        and argument.default is argument.empty
        and argument.name not in block._reg_params
    ]
    return len(required) or 1
