"""A model as files for other programs: ONNX, and plain TensorRT plans."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mxtrt.compiler import Converted, assemble, convert, plan_builder
from mxtrt.dispatch.build import Findings
from mxtrt.dispatch.factory import Stored
from mxtrt.dispatch.settle import made_up
from mxtrt.dispatch.target import engine_kind
from mxtrt.engine.archive import write_archive
from mxtrt.engine.cache import open_cache
from mxtrt.engine.library import is_rtx
from mxtrt.errors import InputError, TooLargeError, warn
from mxtrt.export import primitives, serialize
from mxtrt.export.semantics import OPSET
from mxtrt.files import PATH_TYPES, PathLike, atomic_write
from mxtrt.graph.sources import read_source
from mxtrt.prepared import Prepared, prepare
from mxtrt.preprocess import Preprocess
from mxtrt.program import check_precision
from mxtrt.runtime.devices import list_gpus
from mxtrt.saved import Saved
from mxtrt.shapes import ShapesArgument, require_shapes
from mxtrt.verify.half import overflows


def export_onnx(
    model: Any,
    params: Any = None,
    aux_params: Any = None,
    path: PathLike | None = None,
    *,
    shapes: ShapesArgument | None = None,
    precision: str = "fp32",
    opset: int = OPSET,
    outputs: str | Sequence[str] | None = None,
    preprocess: Preprocess | None = None,
) -> Path:
    """Write an MXNet model as ONNX, in standard operators only. Arguments are as `accelerate`'s.

    The path comes after the model's last part: `export_onnx(sym, params, 'model.onnx')`, or
    `export_onnx(net, 'model.onnx')` for a block.

    A dimension with a range is dynamic. `opset` is 17, or 13 or 11 for old TensorRT releases. A
    model over 2 GB keeps its weights in `path`.data.
    """
    if (
        path is None
        and isinstance(aux_params, PATH_TYPES)
        and not str(aux_params).endswith(".params")
    ):
        aux_params, path = None, aux_params
    elif path is None and isinstance(params, PATH_TYPES) and str(params).endswith(".onnx"):
        params, path = None, params
    if not isinstance(path, PATH_TYPES):
        raise InputError("export_onnx needs a path: export_onnx(sym, params, 'model.onnx', ...)")
    sources = [given for given in (model, params, aux_params) if isinstance(given, PATH_TYPES)]
    if os.path.realpath(path) in map(os.path.realpath, sources):
        raise InputError(f"the ONNX file would overwrite {path}; give it a name of its own")
    source = read_source(model, params, aux_params)
    prepared = prepare(source, shapes or source.shapes, outputs, preprocess)
    write_onnx(prepared, Path(path), precision, opset)
    return Path(path)


def write_onnx(prepared: Prepared, path: Path, precision: str, opset: int = OPSET) -> None:
    converted = _converted(prepared, precision)[0]
    network = primitives.portable(converted.network)
    outputs = dict(network.outputs)
    for index, dtype in converted.conversions:
        name = list(outputs)[index]
        outputs[name] = network.g.cast(outputs[name], dtype)
    network = replace(network, outputs=outputs)
    if opset == OPSET:
        serialize.write(network, path)
        return
    import onnx

    from mxtrt.export.opsets import convert_opset

    older = convert_opset(onnx.load_from_string(serialize.to_bytes(network)), opset)
    with atomic_write(path) as file:
        file.write(older.SerializeToString())


def write_plan(
    prepared: Prepared, path: Path, precision: str, workspace: int | None = None
) -> None:
    """One plain plan for the whole model, with NMS as a loop of standard layers."""
    with atomic_write(path) as file:
        converted = _converted(prepared, precision)[0]
        build = plan_builder(open_cache(True), workspace=workspace)
        file.write(build(primitives.portable(converted.network), converted.ranges, "the model"))


def write_saved(prepared: Prepared, path: Path, precision: str) -> None:
    """What `model.save` writes, with engines that are built but not run: RTX needs no GPU for it.

    They are verified when the file is loaded.
    """
    converted, findings = _converted(prepared, precision, to_run=True)
    program = assemble(converted, plan_builder(open_cache(True)))
    kind = engine_kind(next(iter(list_gpus()), None))
    write_archive(
        path, *Saved(prepared, precision, [Stored(program, precision, findings)], kind).pack()
    )


def _converted(
    prepared: Prepared, precision: str, to_run: bool = False
) -> tuple[Converted, Findings]:
    check_precision(precision)
    types = prepared.signature.input_types
    require_shapes(types, prepared.limits)
    options = {"fallback": True, "loops": not is_rtx()} if to_run else {}
    converted, findings = convert(prepared.graph, prepared.limits, **options), Findings()
    if precision == "fp16":
        inputs = dict(zip(types, made_up(types, prepared.limits)))
        try:
            pinned, limits = overflows(converted.network, inputs)
        except TooLargeError:
            warn("a model over 2 GB cannot be checked for fp16 overflow; check its outputs")
        else:
            findings = Findings(sorted(pinned), limits=limits)
    return converted.in_precision(precision, findings.fp32_nodes), findings
