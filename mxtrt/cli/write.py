"""The commands that write a model in another form."""

import re
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mxtrt.cli import options
from mxtrt.cli.application import takes_model
from mxtrt.cli.console import show
from mxtrt.cli.options import MaybePath, MaybeText, keep_inputs, misuse, path_option

if TYPE_CHECKING:
    from mxtrt.tools.request import Request

_OUTPUT = ("--output", "-o")


class Opset(str, Enum):
    current = "17"
    tensorrt_8 = "13"
    tensorrt_7 = "11"


@takes_model("params", *options.GRAPH, *options.DEVICE)
def export(
    request: "Request",
    output: Annotated[
        MaybePath, path_option(*_OUTPUT, metavar="FILE", help="The ONNX file to write.")
    ] = None,
    opset: Annotated[Opset, Option(help="13 and 11 suit old TensorRT releases.")] = Opset.current,
    triton: Annotated[
        MaybePath, path_option("--triton", metavar="DIR", help="The model repository to add to.")
    ] = None,
    name: Annotated[
        MaybeText, Option("--name", help="The model's name in Triton. By default its file's.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write ONNX, or a model for Triton Inference Server.

    Triton gets a plan where standard TensorRT and a GPU are here to build one, else ONNX.
    --ctx cpu asks for ONNX.
    """
    from mxtrt.tools.triton import add_to_repository
    from mxtrt.tools.writing import export_file

    if triton and not output:
        show(add_to_repository(request, triton, name, int(opset)), as_json)
    elif output and not (triton or name):
        keep_inputs("-o", output, request.files)
        show(export_file(request, output, int(opset)), as_json)
    else:
        raise misuse("-o", "give either -o FILE, or --triton DIR with an optional --name")


@takes_model("params", *options.GRAPH, *options.DEVICE, *options.CHECKS)
def build(
    request: "Request",
    output: Annotated[
        Path,
        path_option(*_OUTPUT, metavar="FILE", help="NAME.mxtrt for a saved model, else a plan."),
    ],
    workspace: Annotated[
        MaybeText, Option(metavar="SIZE", help="Limit a plan's scratch memory: 512M, 2G.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Build TensorRT engines, as a saved model or a plain plan.

    A saved model is the faster form, and opens with mxtrt.load. A plan is for any program that
    uses the same TensorRT. TensorRT-RTX builds both with no GPU.
    """
    from mxtrt.tools.request import SAVED_SUFFIX
    from mxtrt.tools.writing import build_plan_file, build_saved_file

    keep_inputs("-o", output, request.files)
    if output.suffix.lower() != SAVED_SUFFIX:
        show(build_plan_file(request, output, _bytes(workspace) if workspace else None), as_json)
    elif workspace:
        raise misuse("--workspace", f"it is for plain plans, not for {SAVED_SUFFIX} files")
    else:
        show(build_saved_file(request, output), as_json)


@takes_model("params")
def repair(
    request: "Request",
    output: Annotated[
        Path,
        path_option(*_OUTPUT, metavar="PREFIX", help="Write PREFIX-symbol.json and its .params."),
    ],
    as_json: options.Json = False,
) -> None:
    """Rewrite a checkpoint for MXNet's own TensorRT route.

    The result computes the same, and MXNet's partitioner survives it. MXNet is not needed.
    """
    from mxtrt.tools.repairing import checkpoint_files, repair_files

    symbol, params = checkpoint_files(request, output)
    for path in symbol, params:
        keep_inputs("-o", path, request.files)
    show(repair_files(request, symbol, params), as_json)


def _bytes(size: str) -> int:
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?(?:([KMGT])I?)?B?", size.upper())
    count = int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " ")) if found else 0
    if not count:
        raise misuse("--workspace", f"{size!r} is not a size such as 512M or 2G")
    return count
