"""A model's file and the options that go with it, opened in the form that a command needs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from mxtrt.api import accelerate, load
from mxtrt.engine.archive import looks_like_archive, read_archive
from mxtrt.engine.plans import looks_like_plan
from mxtrt.errors import InputError
from mxtrt.graph.attrs import attr
from mxtrt.graph.core import Node
from mxtrt.graph.files import newest_params, symbol_path
from mxtrt.graph.sources import Source, read_source
from mxtrt.model import Model
from mxtrt.prepared import Prepared, prepare
from mxtrt.preprocess import Preprocess
from mxtrt.saved import Saved
from mxtrt.shapes import Ranges, Shape, ShapeRange, require_shapes

SYMBOL, SAVED, ONNX_FILE, PLAN = "MXNet symbol", "saved model", "ONNX model", "TensorRT plan"
SAVED_SUFFIX = ".mxtrt"

_SUFFIXES = {".json": SYMBOL, ".params": SYMBOL, ".onnx": ONNX_FILE, SAVED_SUFFIX: SAVED}
_ONNX_START = b"\x08"  # the tag of ir_version


@dataclass(frozen=True)
class Request:
    """`precision` and `pixels` are None where the user did not choose."""

    model: Path
    params: Path | None = None
    shapes: Ranges = field(default_factory=dict)
    outputs: Sequence[str] | None = None
    precision: str | None = None
    ctx: str | None = None
    cache: bool | Path = True
    verify: bool = True
    pixels: Preprocess | None = None

    @cached_property
    def path(self) -> Path:
        return symbol_path(self.model)

    @cached_property
    def kind(self) -> str:
        kind = _kind_of(self.path)
        if self.params and kind != SYMBOL:
            raise InputError(f"the {kind} {self.path} holds its weights; leave {self.params} out")
        if self.outputs and kind in (ONNX_FILE, PLAN):
            raise InputError(f"the {kind} {self.path} fixes its outputs; leave --outputs out")
        return kind

    @property
    def has_graph(self) -> bool:
        return self.kind in (SYMBOL, SAVED)

    @property
    def name(self) -> str:
        return self.path.stem.removesuffix("-symbol")

    @property
    def files(self) -> list[Path]:
        """The model's file, then that of its weights if it has one."""
        params = self.params or (newest_params(self.path) if self.kind == SYMBOL else None)
        return [self.path, params] if params else [self.path]

    @property
    def chosen_precision(self) -> str:
        return self.precision or (self.saved.precision if self.kind == SAVED else "fp32")

    @cached_property
    def saved(self) -> Saved:
        return Saved.unpack(*read_archive(self.path), str(self.path))

    @cached_property
    def source(self) -> Source:
        if self.kind == SYMBOL:
            return read_source(self.path, self.params)
        if not self.has_graph:
            raise InputError(
                f"the {self.kind} {self.path} holds no MXNet graph; "
                f"name the PREFIX-symbol.json or the {SAVED_SUFFIX} file that it came from"
            )
        graph, signature = self.saved.prepared.graph, self.saved.prepared.signature
        classes = None if signature.classes is None else tuple(signature.classes)
        order, nested = tuple(signature.positional), signature.nested_inputs
        return Source(graph, signature.nesting, classes, order, nested_inputs=nested)

    @cached_property
    def prepared(self) -> Prepared:
        """The graph, with the shapes given or saved."""
        saved = self.saved.prepared.limits if self.kind == SAVED else {}
        return prepare(self.source, saved | self.shapes, self.outputs)

    def shaped(self) -> Prepared:
        """`prepared`, where an input with no shape takes the one that its symbol declares."""
        prepared, limits = self.prepared, {}
        for name in prepared.signature.input_types:
            declared = declared_shape(prepared.graph.inputs[name])
            if name in prepared.limits:
                limits[name] = prepared.limits[name]
            elif declared and min(declared) > 0:
                limits[name] = ShapeRange.exactly(declared)
        return replace(prepared, limits=limits)

    def complete(self) -> Prepared:
        """`shaped`, with a shape for every input."""
        prepared = self.shaped()
        require_shapes(prepared.signature.input_types, prepared.limits)
        return prepared

    def open(self) -> Model:
        if self.kind == SYMBOL or self.outputs:
            return accelerate(
                self.prepared.graph,
                shapes=self.prepared.limits,
                precision=self.chosen_precision,
                ctx=self.ctx,
                cache=self.cache,
                verify=self.verify,
            )
        return load(
            self.path,
            shapes=self.prepared.limits if self.has_graph and self.shapes else self.shapes or None,
            precision=self.precision,
            ctx=self.ctx,
            cache=self.cache,
            verify=self.verify,
        )


def declared_shape(variable: Node) -> Shape:
    """The shape that a symbol gives a variable, with 0 or -1 for an unknown size; else ()."""
    try:
        return attr(variable, "__shape__", tuple[int, ...], ())
    except ValueError:
        return ()


def _kind_of(path: Path) -> str:
    """By its first bytes, else by its name. The reader of that kind explains a bad file."""
    head, named = b"", _SUFFIXES.get(path.suffix.lower())
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(8)
    if looks_like_plan(head):
        return PLAN
    if looks_like_archive(head) and named != SYMBOL:
        return SAVED
    return named or (ONNX_FILE if head.startswith(_ONNX_START) else SYMBOL)
