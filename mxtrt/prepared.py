"""A caller's model with `outputs`, `preprocess` and `shapes` applied, and its inputs settled."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mxtrt.errors import GraphError, InputError
from mxtrt.graph.core import Graph
from mxtrt.graph.outputs import select_outputs
from mxtrt.graph.sources import Nesting, Source, plain_nesting
from mxtrt.ops.inputs import required_inputs
from mxtrt.ops.lower import input_type
from mxtrt.preprocess import Preprocess
from mxtrt.shapes import Ranges, ShapesArgument, parse_shapes


@dataclass(frozen=True)
class Signature:
    """How a model is called, and what comes back.

    `positional` names the arrays of a positional call. `unused` names inputs, such as labels, that
    may be given and are ignored. With `nested_inputs` the arrays come in lists, as a recurrent
    block's states do.
    """

    input_types: dict[str, str]
    positional: list[str]
    unused: list[str]
    output_names: list[str]
    nesting: Nesting
    classes: list[str] | None = None
    nested_inputs: bool = False

    def arrange(self, arrays: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        """The arguments of a call, in the order of `input_types`."""
        if self.nested_inputs:
            arrays = flattened(arrays)
        if len(arrays) > len(self.positional):
            raise InputError(f"got {len(arrays)} arrays, but the inputs are {self.positional}")
        given = dict(zip(self.positional, arrays))
        if twice := [name for name in named if name in given]:
            raise InputError(f"{twice} given both by position and by name")
        given |= named
        self.check_names(given)
        if missing := [name for name in self.input_types if name not in given]:
            raise InputError(f"missing {missing}; the model's inputs are {list(self.input_types)}")
        return [given[name] for name in self.input_types]

    def check_names(self, names: Any) -> None:
        if unknown := [n for n in names if n not in self.input_types and n not in self.unused]:
            raise InputError(
                f"no input is named {unknown}; the inputs are {list(self.input_types)}"
            )


def flattened(value: Any) -> list[Any]:
    """The arrays in nested lists, such as a call's arguments or its results, in order."""
    if isinstance(value, (list, tuple)):
        return [array for part in value for array in flattened(part)]
    return [] if value is None else [value]


@dataclass(frozen=True)
class Prepared:
    graph: Graph
    signature: Signature
    limits: Ranges


def prepare(
    source: Source,
    shapes: ShapesArgument | Ranges | None = None,
    outputs: str | Sequence[str] | None = None,
    preprocess: Preprocess | None = None,
) -> Prepared:
    limits = parse_shapes(shapes)
    whole = source.graph.with_params(
        {k: v for k, v in source.graph.params.items() if k not in limits}
    )
    graph = whole if outputs is None else select_outputs(whole, outputs)
    names = required_inputs(graph, [*limits, *source.input_order])
    if not names:
        raise GraphError("the model has no input: every variable has a weight; name it in `shapes`")
    if "" in names:
        raise GraphError("an input of the model has an empty name; give its variable a name")
    # Gluon's export() numbers its inputs in call order, whichever the graph reads first.
    if all(re.fullmatch(r"data\d+", name) for name in names):
        names.sort(key=lambda name: int(name.removeprefix("data")))
    positional = list(source.input_order)
    positional += [name for name in names if name not in positional]
    names.sort(key=positional.index)

    if preprocess is not None:
        if not isinstance(preprocess, Preprocess):
            raise InputError("pass preprocess=mxtrt.Preprocess(mean=..., std=..., swap_rb=...)")
        graph = preprocess.apply(graph, names[0])
    signature = Signature(
        {name: input_type(graph.inputs[name]).name for name in names},
        positional,
        [name for name in dict.fromkeys([*positional, *whole.inputs]) if name not in names],
        list(graph.output_names),
        source.nesting,
        None if source.classes is None else list(source.classes),
        source.nested_inputs,
    )
    if outputs is not None:
        signature = replace(signature, nesting=plain_nesting(len(graph.outputs)))
    signature.check_names(limits)
    return Prepared(graph, signature, {name: limits[name] for name in names if name in limits})
