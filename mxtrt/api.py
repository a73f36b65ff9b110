"""The ways to get a Model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mxtrt.dispatch.foreign import OnnxFactory, PlanFactory
from mxtrt.dispatch.router import Router
from mxtrt.dispatch.routes import Routes, Settings, announce
from mxtrt.dispatch.target import choose_target
from mxtrt.engine.archive import looks_like_archive
from mxtrt.engine.cache import open_cache
from mxtrt.engine.plans import looks_like_plan
from mxtrt.errors import InputError, ModelFileError
from mxtrt.files import PATH_TYPES, PathLike
from mxtrt.graph.sources import plain_nesting, read_source
from mxtrt.model import Model
from mxtrt.prepared import Signature, prepare
from mxtrt.preprocess import Preprocess
from mxtrt.program import check_precision
from mxtrt.saved import restore
from mxtrt.shapes import ShapesArgument, parse_shapes


def accelerate(
    model: Any,
    params: Any = None,
    aux_params: Any = None,
    *,
    shapes: ShapesArgument | None = None,
    precision: str = "fp32",
    ctx: Any = None,
    backend: str = "auto",
    outputs: str | Sequence[str] | None = None,
    preprocess: Preprocess | None = None,
    cache: bool | PathLike = True,
    verify: bool = True,
) -> Model:
    """Make an MXNet model run on TensorRT. What the caller passes is never changed.

    `model` is a Symbol or a `PREFIX-symbol.json`, with its weights in one or two dicts or a
    `.params` file; or a Gluon HybridBlock or a Module alone.

    - `shapes`: `{name: dims}`, where a dim is an int, `(min, max)` or `(min, opt, max)`. With it
      the model is built now, and takes no other shapes. Without, each call brings its own.
    - `precision`: `"fp32"` or `"fp16"`. Inputs and outputs keep their types.
    - `ctx`: `mx.gpu(1)`, `"cuda:1"` or `"cpu"`. By default GPU 0, else the CPU with a warning.
    - `backend`: `"auto"`, `"native"` (MXNet's own TensorRT route), `"tensorrt"` or `"cpu"`.
    - `outputs`: inner outputs to return, named as in `get_internals()`.
    - `preprocess`: a `Preprocess`, to take uint8 images and normalise them on the GPU.
    - `cache`: a folder for built engines, True for the user's own, or False.
    - `verify`: compare each build with the plain fp32 graph, and with MXNet if it is in use.
    """
    check_precision(precision)
    source = read_source(model, params, aux_params)
    prepared = prepare(source, shapes, outputs, preprocess)
    onnx_only = None
    if preprocess:
        onnx_only = "`preprocess`"
    elif not all(limit.is_static for limit in prepared.limits.values()):
        onnx_only = "a range in `shapes`"
    options = precision, ctx, backend, open_cache(cache), verify, source.from_mxnet, onnx_only
    return Model._of(prepared, Settings(prepared.limits, *options))


def load(
    source: PathLike | bytes,
    *,
    ctx: Any = None,
    cache: bool | PathLike = True,
    verify: bool = True,
    shapes: ShapesArgument | None = None,
    precision: str | None = None,
) -> Model:
    """Open what `model.save` wrote, a plain TensorRT plan, or an ONNX file. MXNet is not needed.

    A saved model is rebuilt from its graph, with a warning, where its engines do not fit.
    `shapes` and `precision` replace those of a saved model, and set those of an ONNX file.
    """
    check_precision(precision or "fp32")
    head = _head(source)
    if isinstance(source, bytes) or looks_like_archive(head):
        return Model._of(*restore(source, ctx, cache, verify, shapes, precision))

    path = Path(source)
    factory: PlanFactory | OnnxFactory
    if looks_like_plan(head):
        if shapes or precision:
            raise InputError(f"{path} is a plan, which fixes its shapes and precision; omit them")
        target = choose_target(ctx, "tensorrt")
        factory = PlanFactory(path.read_bytes(), str(path), target, open_cache(cache))
    else:
        factory = OnnxFactory(path, choose_target(ctx, "auto"), open_cache(cache))
    return _foreign(factory, shapes, precision or "fp32")


def _head(source: PathLike | bytes) -> bytes:
    if isinstance(source, bytes):
        return source[:8]
    if not isinstance(source, PATH_TYPES):
        raise InputError(f"load() takes a path, not a {type(source).__name__}")
    try:
        with Path(source).open("rb") as file:
            head = file.read(8)
    except (OSError, ValueError) as error:
        raise ModelFileError(f"cannot read {source}: {error}. Check the path") from None
    if os.fspath(source).endswith((".json", ".params")):
        raise ModelFileError(f"{source} is an MXNet file; open it with mxtrt.accelerate()")
    return head


def _foreign(
    factory: PlanFactory | OnnxFactory, shapes: ShapesArgument | None, precision: str
) -> Model:
    names, outputs = list(factory.input_types), factory.output_names
    signature = Signature(factory.input_types, names, [], outputs, plain_nesting(len(outputs)))
    limits = factory.ranges | parse_shapes(shapes)
    signature.check_names(limits)
    router = Router(factory, precision, limits)
    routes = Routes(router, *announce(factory.target, "the file is run as it is"))
    routes.prepare()
    return Model(signature, routes)
