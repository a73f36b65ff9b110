"""The table of lowerings. A lowering's signature is its operator's schema.

After `g`, positional parameters are the node's inputs and keyword-only ones its attributes, parsed
by their annotations. An attribute that is neither a parameter nor in `ignores` is refused, and so
is a value outside a Literal.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_type_hints

from mxtrt.export.dims import Unsupported
from mxtrt.graph.attrs import operator_attrs, parse
from mxtrt.graph.core import Node

# An input with one of these parameter names holds weights: its absence is an error of its own.
WEIGHTS = {"weight", "bias", "gamma", "beta", "moving_mean", "moving_var", "parameters"}
# An input with this parameter name is for training only: it is not computed, and arrives as None.
LABEL = "label"

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    names: tuple[str, ...]
    ignores: frozenset[str]

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    @cached_property
    def input_names(self) -> list[str]:
        return [p.name for p in self._parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The annotation of each attribute."""
        hints = get_type_hints(self.function)
        return {p.name: hints[p.name] for p in self._parameters if p.kind is p.KEYWORD_ONLY}

    def arguments(self, node: Node) -> dict[str, Any]:
        """The node's attributes as keyword arguments. Raises Unsupported."""
        arguments = {}
        for key, text in operator_attrs(node).items():
            if key in self.ignores:
                continue
            if key not in self.attributes:
                raise Unsupported(f"the attribute {key}={text:.60} is not supported")
            try:
                arguments[key] = parse(text, self.attributes[key])
            except ValueError as error:
                raise Unsupported(f"{key}={text:.60} is not supported: {error}") from None
        return arguments

    def check_call(self, inputs: Sequence[Any], arguments: dict[str, Any]) -> None:
        """Raises ValueError where an input or a required attribute is missing."""
        try:
            inspect.Signature(self._parameters).bind(*inputs, **arguments)
        except TypeError as error:
            raise ValueError(str(error)) from None


LOWERINGS: dict[str, Lowering] = {}

# Operators that only training uses, and what to do about them.
TRAINING_ONLY = dict.fromkeys(
    [
        *("_contrib_MultiBoxTarget", "MultiBoxTarget", "WarpCTC", "softmax_cross_entropy"),
        *("CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss"),
    ],
    "only training uses it; pass outputs=[...] to name the predictions",
)


def lowering(*names: str, ignores: Sequence[str] = ()) -> Callable[[F], F]:
    """Register the function for an operator and its aliases.

    `ignores` lists the attributes that cannot change a result at inference.
    """

    def register(function: F) -> F:
        entry = Lowering(function, names, frozenset(ignores))
        for name in names:
            assert name not in LOWERINGS, f"{name} has two lowerings"
            LOWERINGS[name] = entry
        return function

    return register


def canonical(node: Node) -> str:
    """The first registered name of the node's operator, whichever alias the file uses."""
    return LOWERINGS[node.op].names[0] if node.op in LOWERINGS else node.op


def lowering_of(node: Node) -> Lowering:
    """Raises Unsupported."""
    if node.op in LOWERINGS:
        return LOWERINGS[node.op]
    if node.op == "Custom":
        raise Unsupported("a Python operator; import the module that registers it")
    if node.subgraphs:
        raise Unsupported("control flow")
    raise Unsupported(TRAINING_ONLY.get(node.op, "no lowering for this operator"))
