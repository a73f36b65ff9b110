"""Any ONNX model as a plain TensorRT plan."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, checker, external_data_helper, helper, save_model, shape_inference

from mxtrt.engine.build import build_plan, fit_ranges
from mxtrt.engine.cache import Cache, open_cache
from mxtrt.engine.half import to_half
from mxtrt.engine.mend import mend
from mxtrt.engine.plans import looks_like_plan
from mxtrt.errors import InputError, ModelFileError, warn
from mxtrt.export.protos import constants, tensor_type
from mxtrt.files import PATH_TYPES, PathLike, atomic_write
from mxtrt.graph.files import lookalike, read_file
from mxtrt.program import check_precision
from mxtrt.shapes import Ranges, ShapesArgument, parse_shapes

OnnxSource = PathLike | bytes | ModelProto

_MAX_FILE_BYTES = 2**31  # protobuf's limit; external data has none
_MAX_INLINE_WEIGHT_BYTES = 3 << 29


def build_engine(
    onnx: OnnxSource,
    path: PathLike,
    *,
    shapes: ShapesArgument | None = None,
    precision: str = "fp32",
    workspace: int | None = None,
) -> Path:
    """Builds an ONNX model and writes it to `path` as a plain TensorRT plan.

    `onnx` is a file, its bytes or a ModelProto. `shapes` gives each free dimension a size,
    `(min, max)` or `(min, opt, max)`. `precision="fp16"` runs convolutions and matrix products in
    fp16; inputs and outputs keep their types. `workspace` limits scratch memory, in bytes.
    Any program with the same TensorRT flavour and version can load the plan.
    """
    check_precision(precision)
    model, label = read_onnx(onnx), _label(onnx)
    if isinstance(onnx, PATH_TYPES) and os.path.realpath(label) == os.path.realpath(path):
        raise InputError(f"the plan would overwrite {label}; give it a name of its own")
    ranges = input_ranges(model, shapes, label)
    # The file is opened first, so that a bad path is found before a long build.
    with atomic_write(path) as file:
        file.write(plan_of(model, ranges, precision, label, open_cache(True), workspace))
    return Path(path)


def plan_of(
    model: ModelProto,
    ranges: Ranges,
    precision: str,
    label: str,
    cache: Cache,
    workspace: int | None = None,
) -> bytes:
    """The plan for a model from `read_onnx`, which this uses up."""
    if precision == "fp16":
        with _well_formed(label):
            to_half(model)
    with serialized(model) as source:
        return build_plan(source, ranges, workspace=workspace, timing_cache=cache, label=label)


def read_onnx(source: OnnxSource) -> ModelProto:
    """A model of the caller's own, with its external data loaded and known faults mended."""
    model, label = ModelProto(), _label(source)
    if isinstance(source, ModelProto):
        model.CopyFrom(source)
    elif isinstance(source, bytes):
        _parse(model, source, label)
    elif isinstance(source, PATH_TYPES):
        _parse(model, read_file(Path(source), _MAX_FILE_BYTES), label)
        _load_external_data(model, Path(source))
    else:
        raise InputError(
            f"a {type(source).__name__} is not an ONNX model; pass a path, bytes or a ModelProto"
        )
    if any(map(external_data_helper.uses_external_data, constants(model.graph).values())):
        raise ModelFileError(f"{label} keeps its weights in other files; pass its path instead")
    if not model.graph.output:
        raise ModelFileError(f"{label} has no outputs; list at least one in the ONNX graph")
    with _well_formed(label):
        changes = mend(model)
    if changes:
        message = f"{label} has faults of MXNet's old exporter, mended in memory: "
        warn(message + "; ".join(changes))
    return model


def input_ranges(
    model: ModelProto, shapes: ShapesArgument | Ranges | None, label: str = "the ONNX model"
) -> Ranges:
    """A range for every input of a model from `read_onnx`: from `shapes`, else from the model."""
    given = parse_shapes(shapes)
    inputs = {info.name: tensor_type(info).dims or () for info in model.graph.input}
    if unknown := [name for name in given if name not in inputs]:
        raise InputError(f"shapes names {unknown}, but the inputs of {label} are {list(inputs)}")
    return fit_ranges(inputs, given, label)


@contextmanager
def serialized(model: ModelProto) -> Iterator[bytes | Path]:
    """`model` as bytes, or near 2 GB as a temporary file, to which its weights then move."""
    sizes = (
        prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in constants(model.graph).values()
        if tensor.data_type in helper.get_all_tensor_dtypes()
    )
    if sum(sizes) <= _MAX_INLINE_WEIGHT_BYTES:
        yield model.SerializeToString()
        return
    with tempfile.TemporaryDirectory(prefix="mxtrt-") as folder:
        path = Path(folder, "model.onnx")
        try:
            save_model(model, path, save_as_external_data=True, convert_attribute=True)
        except OSError as error:
            raise ModelFileError(
                f"cannot write a working copy of the weights to {folder}: {error.strerror}. "
                "Set TMPDIR to a folder with room for them"
            ) from error
        yield path


def _label(source: OnnxSource) -> str:
    return os.fspath(source) if isinstance(source, PATH_TYPES) else "the ONNX model"


def _parse(model: ModelProto, data: bytes, label: str) -> None:
    try:
        model.ParseFromString(data)
        # The list of opsets follows the graph, so a file that lacks it was cut short.
        if model.HasField("graph") and model.opset_import:
            return
    except (DecodeError, UnicodeDecodeError):
        pass
    head = data[:256]
    if looks_like_plan(head):
        raise ModelFileError(f"{label} is a TensorRT plan already. Open it with mxtrt.load")
    if b'"nodes"' in head:
        raise ModelFileError(f"{label} is an MXNet symbol. Convert it with mxtrt.export_onnx")
    cause = lookalike(head) or "is cut short, or is not an ONNX model. Copy or export it again."
    raise ModelFileError(f"{label} {cause}")


def _load_external_data(model: ModelProto, path: Path) -> None:
    try:
        external_data_helper.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, MemoryError, checker.ValidationError) as error:
        raise ModelFileError(
            f"cannot read the external data of {path}: {error}. "
            "Keep the whole data file beside the model, under its original name"
        ) from error


@contextmanager
def _well_formed(label: str) -> Iterator[None]:
    """Turns what onnx raises over a malformed graph or tensor into an error that names the file."""
    onnx_errors = (checker.ValidationError, shape_inference.InferenceError)
    try:
        yield
    except (*onnx_errors, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(f"{label} is not valid ONNX: {error}. Export it again") from error
