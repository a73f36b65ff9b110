"""Running a Graph in real MXNet on the CPU: the reference, and the last resort for a node."""

import contextlib
import functools
import re
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mxtrt.errors import GraphError, InputError, MxtrtError
from mxtrt.graph.attrs import declared_dtype, operator_attrs
from mxtrt.graph.core import Edge, Graph, Node, call, variable
from mxtrt.graph.names import Namer, with_unique_names
from mxtrt.graph.symbol_json import dump_symbol

Spec = tuple[tuple[int, ...], np.dtype]

# At inference these ignore their second input, the label.
LOSS_HEADS = (
    "SoftmaxOutput",
    "Softmax",
    "SVMOutput",
    "LinearRegressionOutput",
    "LogisticRegressionOutput",
    "MAERegressionOutput",
)
_FLOAT = np.dtype("f4")
_KEPT_HINTS = ("__shape__", "__dtype__")
_LOG_PREFIX = re.compile(r"MXNetError: |\[\d\d:\d\d:\d\d\] \S+:\d+: ")


@functools.cache
def mxnet_problem() -> str | None:
    """Why MXNet does not import, or None if it does."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import mxnet
        mxnet.sym.load_json  # noqa: B018  A folder named mxnet imports too.
    except Exception as error:  # A missing library or a newer NumPy can raise anything.
        if isinstance(error, ModuleNotFoundError) and error.name == "mxnet":
            return "MXNet is not installed"
        cause = str(error).strip().partition("\n")[0]
        return f"MXNet fails to import with NumPy {np.__version__}: {type(error).__name__}: {cause}"
    return None


def import_mxnet() -> Any:
    """The mxnet module."""
    if problem := mxnet_problem():
        raise MxtrtError(f"{problem}. On Python 3.10 or 3.11, run: pip install 'mxtrt[mxnet]'")
    import mxnet

    return mxnet


def mxnet_version() -> int:
    """The installed release, as symbol files write it (10901)."""
    major, minor, patch = map(int, re.findall(r"\d+", import_mxnet().__version__)[:3])
    return major * 10000 + minor * 100 + patch


@contextlib.contextmanager
def mxnet_errors(doing: str, kind: type[MxtrtError] = GraphError) -> Iterator[None]:
    """Turns what MXNet raises into `kind`, without its stack trace."""
    # MXNet 1.7 and later raise built-in types for some of their own checks.
    raised = (import_mxnet().MXNetError, ValueError, TypeError, IndexError, RuntimeError)
    try:
        yield
    except raised as error:
        lines = str(error).partition("Stack trace")[0].splitlines()
        cause = " ".join(line for line in lines if not line.startswith(("Traceback", "  ")))
        raise kind(f"MXNet could not {doing}: {_LOG_PREFIX.sub('', cause).strip()}") from error


def to_symbol(graph: Graph) -> Any:
    """`graph` as an MXNet Symbol, node for node."""

    def wrap_hints(_: Node, node: Node) -> Node:
        own = operator_attrs(node)
        attrs = {
            key if key in own or key.startswith("__") else f"__{key}__": text
            for key, text in node.attrs.items()
        }
        return node if attrs == node.attrs else replace(node, attrs=attrs)

    # With its own stamp MXNet skips its upgrade, which logs, and which would wrap the hints.
    text = dump_symbol(replace(graph.rebuild(wrap_hints), mxnet_version=mxnet_version()))
    with mxnet_errors("load the graph"):
        return import_mxnet().sym.load_json(text)


def for_inference(graph: Graph) -> tuple[Graph, set[str]]:
    """`graph` as MXNet can bind it, and its new label inputs, which only need a shape."""
    fresh = Namer(graph)
    labels = set()

    def visit(_: Node, node: Node) -> Node | Sequence[Edge]:
        if node.is_variable:  # Other hints, such as sparse storage, do not describe our arrays.
            return replace(node, attrs={k: v for k, v in node.attrs.items() if k in _KEPT_HINTS})
        if node.op in LOSS_HEADS:
            label = variable(fresh(f"{node.name}_label"))
            labels.add(label.node.name)
            return replace(node, inputs=(*node.inputs[:1], label))
        if node.op == "_contrib_ROIAlign" and len(node.inputs) == 2:
            return [_zero_padding_rois(node)]
        return node

    graph = graph.rebuild(visit)
    return with_unique_names(graph, Namer(graph)).with_params(graph.params), labels


def _zero_padding_rois(node: Node) -> Edge:
    """MXNet's CPU ROIAlign leaves garbage in a row whose batch index is negative."""
    data, rois = node.inputs
    index = call("slice_axis", f"{node.name}_index", rois, axis=1, begin=0, end=1)
    boxes = call("slice_axis", f"{node.name}_boxes", rois, axis=1, begin=1, end=None)
    inside = call("relu", f"{node.name}_inside", index)
    safe = call("Concat", f"{node.name}_rois", inside, boxes, dim=1, num_args=2)
    pooled = Edge(replace(node, inputs=(data, safe)))
    flat = call("Reshape", f"{node.name}_flat", index, shape=(-1,))
    real = call("_greater_scalar", f"{node.name}_real", flat, scalar=-1)
    zeros = call("zeros_like", f"{node.name}_zeros", pooled)
    return call("where", f"{node.name}_masked", real, pooled, zeros)


class Bindable:
    """A graph as a Symbol, with the shapes and types that MXNet infers for what is not given."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._labels = for_inference(graph)
        self.symbol = to_symbol(self.graph)

    def input_specs(self, given: Mapping[str, Spec]) -> dict[str, Spec]:
        """Every input's shape and type: those given, in MXNet's types, and the labels."""
        given = {name: spec for name, spec in given.items() if name in self.graph.inputs}
        dtypes = self._input_dtypes({name: np.dtype(dtype) for name, (_, dtype) in given.items()})
        specs = {name: (tuple(shape), dtypes[name]) for name, (shape, _) in given.items()}
        missing = [name for name in self.graph.inputs if name not in specs]
        if missing:
            with mxnet_errors("infer the shapes"):
                found, _, _ = self.symbol.infer_shape_partial(**self._shapes(specs))
            shapes = dict(zip(self.symbol.list_arguments(), found or ()))
            for name in missing:
                if "label" in name and shapes.get(name) and min(shapes[name]) > 0:
                    specs[name] = (shapes[name], dtypes[name])
        if missing := [name for name in missing if name not in specs]:
            names = [name for name in missing if name not in self._labels] or missing
            raise InputError(
                f"MXNet needs a value for {', '.join(map(repr, names))}. "
                "Pass each as an input or as a weight."
            )
        return specs

    def output_specs(self, given: Mapping[str, Spec]) -> list[Spec]:
        """The shape and type of each output."""
        specs = self.input_specs(given)
        with mxnet_errors("infer the shapes"):
            _, shapes, _ = self.symbol.infer_shape_partial(**self._shapes(specs))
        _, dtypes = self._infer_types({name: dtype for name, (_, dtype) in specs.items()})
        for name, shape, dtype in zip(self.graph.output_names, shapes, dtypes):
            if not shape or min(shape) <= 0 or dtype is None:
                raise GraphError(
                    f"MXNet cannot infer the shape of {name!r}, which may depend on the data. "
                    "Choose outputs that come before it."
                )
        return [(tuple(shape), np.dtype(dtype)) for shape, dtype in zip(shapes, dtypes)]

    def _shapes(self, specs: Mapping[str, Spec]) -> dict[str, tuple[int, ...]]:
        shapes = {name: array.shape or (1,) for name, array in self.graph.params.items()}
        return shapes | {name: shape for name, (shape, _) in specs.items()}

    def _input_dtypes(self, given: dict[str, np.dtype]) -> dict[str, np.dtype]:
        """MXNet infers types only forwards, so try the given types, then those of the weights."""
        weights = [array.dtype for array in self.graph.params.values() if array.dtype.kind == "f"]
        guesses = [dict.fromkeys(given, dtype) for dtype in dict.fromkeys([_FLOAT, *weights])]
        declared = {
            name: dtype
            for name, node in self.graph.inputs.items()
            if (dtype := declared_dtype(node)) is not None
        }
        errors = []
        for guess in (given, *guesses):
            try:
                found, _ = self._infer_types(guess | declared)
            except GraphError as error:
                errors.append(error)
            else:
                return {name: np.dtype(found.get(name) or _FLOAT) for name in self.graph.inputs}
        raise errors[1]

    def _infer_types(self, inputs: dict[str, np.dtype]) -> tuple[dict[str, type], list[type]]:
        known = {name: array.dtype for name, array in self.graph.params.items()} | inputs
        with mxnet_errors("infer the types"):
            arguments, outputs, _ = self.symbol.infer_type_partial(**known)
        return dict(zip(self.symbol.list_arguments(), arguments)), outputs


class MxnetRunner:
    """A graph held ready in MXNet on the CPU, for repeated calls of any shape from any thread.

    It is a CachedOp, which unlike an executor never applies MXNet's CPU fusions. Those give wrong
    numbers for some real models, and only an environment variable turns them off.
    A graph with float16 weights runs in float32, since MXNet has no float16 layers for the CPU.
    """

    def __init__(self, graph: Graph) -> None:
        mx = import_mxnet()
        if any(array.dtype == np.float16 for array in graph.params.values()):
            graph = _without_float16(graph)
        # BlockGrad keeps CachedOp from asking for gradients, and copies an output that is an input.
        outputs = tuple(call("BlockGrad", "output", edge) for edge in graph.outputs)
        self._count = len(outputs)
        # A CachedOp needs an input.
        spare = variable(Namer(graph)("spare"))
        params = {**graph.params, spare.node.name: np.zeros(1, "f4")}
        outputs += (call("BlockGrad", "output", spare),)
        self._bindable = Bindable(replace(graph, outputs=outputs, params=params))
        self._names = self._bindable.symbol.list_inputs()
        self._lock = threading.Lock()
        with mxnet_errors("load the graph"):
            self._op = mx.nd.CachedOp(self._bindable.symbol)
            self._weights = {n: to_ndarray(a) for n, a in self._bindable.graph.params.items()}

    def run(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The outputs, as new arrays. Inputs that the graph does not read are ignored."""
        mx = import_mxnet()
        with self._lock, mx.autograd.pause(train_mode=False), mxnet_errors("run the graph"):
            specs = self._bindable.input_specs({n: (a.shape, a.dtype) for n, a in inputs.items()})
            arrays = dict(self._weights)
            for name, (shape, dtype) in specs.items():
                value = inputs[name] if name in inputs else np.zeros(shape)
                arrays[name] = to_ndarray(value.astype(dtype, copy=False))
            outputs = self._op(*(arrays[name] for name in self._names))
            return [output.asnumpy() for output in outputs[: self._count]]


def _without_float16(graph: Graph) -> Graph:
    wider = {("dtype", "float16"): "float32", ("__dtype__", "2"): "0"}

    def visit(_: Node, node: Node) -> Node:
        return replace(node, attrs={k: wider.get((k, v), v) for k, v in node.attrs.items()})

    params = {n: a.astype(_FLOAT) if a.dtype == np.float16 else a for n, a in graph.params.items()}
    return replace(graph.rebuild(visit), params=params)


def to_ndarray(array: np.ndarray, ctx: Any = None) -> Any:
    """A copy of `array` in MXNet with the same type, on `ctx` or the CPU."""
    mx = import_mxnet()
    # mx.nd.array also looks for sparse matrices, in a way that makes SciPy warn.
    return mx.nd.ndarray.array(np.atleast_1d(array), ctx or mx.cpu(), array.dtype)


def run_in_mxnet(graph: Graph, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """The outputs of `graph` in MXNet on the CPU. Labels that are not given are zeros."""
    return MxnetRunner(graph).run(inputs)


def infer_in_mxnet(graph: Graph, inputs: Mapping[str, Spec]) -> list[Spec]:
    """The shape and type of each output, from those of the inputs."""
    return Bindable(graph).output_specs(inputs)
