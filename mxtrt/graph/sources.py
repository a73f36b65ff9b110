"""Every form in which a caller can hand over a model, read into one Graph."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mxtrt.errors import GraphError, InputError, ModelFileError
from mxtrt.files import PATH_TYPES, PathLike
from mxtrt.graph.attrs import DTYPES
from mxtrt.graph.core import Graph, Node
from mxtrt.graph.files import MAX_SYMBOL_BYTES, newest_params, read_file, symbol_path
from mxtrt.graph.gluon import Nesting, plain_nesting, trace
from mxtrt.graph.symbol_json import parse_symbol
from mxtrt.graph.weights import is_mxnet_object, read_weights

__all__ = ["Nesting", "Source", "plain_nesting", "read_source", "read_weights"]

_MKLDNN = re.compile(r"_sg_(mkldnn|onednn)_.*|_contrib_quantized_.*")
_ATTRIBUTE_PATH = re.compile(r"(\w+\.)+\w+|weight")


@dataclass(frozen=True)
class Source:
    """A model as the caller gave it.

    `nesting` arranges the outputs through `regroup`. `input_order` names the inputs of a positional
    call, and is empty where the source does not say. `shapes` are those of a bound Module.
    """

    graph: Graph
    nesting: Nesting
    classes: tuple[str, ...] | None = None
    input_order: tuple[str, ...] = ()
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    from_mxnet: bool = False
    nested_inputs: bool = False


def read_source(
    model: Any, params: Any = None, aux_params: Any = None, *, input_count: int | None = None
) -> Source:
    """Reads a Symbol, a symbol file or its prefix, a Gluon block, a Module or a Graph.

    `params` and `aux_params` are dicts or .params paths. `input_count` is the number of arrays that
    a Gluon block is called with; by default its last trace or its signature tells.
    """
    if isinstance(model, Graph):
        graph = model.with_params({**model.params, **read_weights(params, aux_params)})
        return Source(graph, plain_nesting(len(graph.outputs)))
    if isinstance(model, PATH_TYPES):
        return _from_file(model, params, aux_params)
    if is_mxnet_object(model):
        import mxnet as mx

        if isinstance(model, mx.sym.Symbol):
            graph = _weighted(graph_of_symbol(model), params, aux_params)
            return Source(graph, plain_nesting(len(graph.outputs)), from_mxnet=True)
        is_block = isinstance(model, mx.gluon.Block)
        if is_block or isinstance(model, mx.module.BaseModule):
            if params is not None or aux_params is not None:
                raise InputError(
                    f"A {type(model).__name__} brings its own weights. "
                    "Load them into it, and pass it alone."
                )
            return _from_block(model, input_count) if is_block else _from_module(model)
    raise InputError(
        f"The model is a {type(model).__name__}. Pass a Symbol and its weights, "
        "the path of a PREFIX-symbol.json, a Gluon HybridBlock or a Module."
    )


def graph_of_symbol(symbol: Any) -> Graph:
    """An MXNet Symbol as a graph with no weights."""
    graph = _parse(symbol.tojson(), "the Symbol")
    return replace(graph, output_names=tuple(symbol.list_outputs()))


def _parse(text: str | bytes, source: str) -> Graph:
    graph = parse_symbol(text, source)
    for node in graph.nodes:
        if _MKLDNN.fullmatch(node.op):
            raise GraphError(
                f"Node {node.name!r} of {source} is a {node.op}: the model was quantised or fused "
                "for MKLDNN on Intel CPUs. Use the float model that it was made from, "
                "with precision='fp16' for speed."
            )
    return graph


def _from_file(model: PathLike, params: Any, aux_params: Any) -> Source:
    path = symbol_path(model)
    graph = _parse(read_file(path, MAX_SYMBOL_BYTES), str(path))
    graph = _weighted(graph, newest_params(path) if params is None else params, aux_params)
    dicts = [given for given in (params, aux_params) if hasattr(given, "values")]
    from_mxnet = any(is_mxnet_object(value) for given in dicts for value in given.values())
    return Source(graph, plain_nesting(len(graph.outputs)), from_mxnet=from_mxnet)


def _weighted(graph: Graph, params: Any, aux_params: Any) -> Graph:
    weights: dict[str, np.ndarray] = read_weights(params, aux_params)
    # An executor's arg_dict, and checkpoints saved from one, hold the last batch as well.
    weights.pop("data", None)
    graph = graph.with_params(weights)
    if weights and not graph.params and any(map(_ATTRIBUTE_PATH.fullmatch, weights)):
        where = params if isinstance(params, PATH_TYPES) else "the dict"
        raise ModelFileError(
            f"The weights in {where} are named like {next(iter(weights))!r}, as Gluon's "
            "save_parameters() names them, and match no variable of the symbol. Load them into "
            "the block with load_parameters() and pass the block; or call hybridize(), run it "
            "once, and write both files with export('PREFIX')."
        )
    return graph


def _from_block(block: Any, input_count: int | None) -> Source:
    symbol, nesting, inputs, nested = trace(block, input_count)
    graph = graph_of_symbol(symbol)
    # A SymbolBlock takes the label of a training head for a parameter, and never fills it.
    used = {
        parameter.name: parameter
        for parameter in block.collect_params().values()
        if parameter.name in graph.inputs
        and not (parameter.name.endswith("label") and parameter._data is None)
    }
    weights = read_weights(used)

    def retype(_: Node, node: Node) -> Node:
        """A parameter keeps the variable of its first use, which cast() does not reach."""
        if not node.is_variable or node.name not in weights:
            return node
        flag = DTYPES.index(weights[node.name].dtype)
        return replace(node, attrs={**node.attrs, "__dtype__": str(flag)})

    graph = graph.rebuild(retype).with_params(weights)
    return Source(graph, nesting, _classes(block), inputs, from_mxnet=True, nested_inputs=nested)


def _classes(block: Any) -> tuple[str, ...] | None:
    classes = getattr(block, "classes", None)
    return tuple(map(str, classes)) if isinstance(classes, (list, tuple)) else None


def _from_module(module: Any) -> Source:
    if not module.params_initialized or module.symbol is None:
        raise InputError(
            f"The {type(module).__name__} has no weights yet, or no single symbol. "
            "Pass a Module after Module.load(), set_params() or fit()."
        )
    # Module.load() fills the dicts, which get_params() gives only after bind().
    dicts = module.get_params() if module.binded else (module._arg_params, module._aux_params)
    inputs = tuple(module.data_names)
    weights = {name: array for name, array in read_weights(*dicts).items() if name not in inputs}
    graph = graph_of_symbol(module.symbol).with_params(weights)
    shapes = {name: tuple(shape) for name, shape in module.data_shapes} if module.binded else {}
    return Source(graph, plain_nesting(len(graph.outputs)), None, inputs, shapes, from_mxnet=True)
