"""The arguments and options that several commands share."""

# Before 0.12.4, typer does not read `X | None`.
# ruff: noqa: UP045

import math
from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Optional

import typer
from typer import Argument, Option

from mxtrt.errors import InputError
from mxtrt.shapes import MAX_ELEMENTS, MAX_RANK, Ranges, parse_shapes

if TYPE_CHECKING:
    from mxtrt.preprocess import Preprocess
    from mxtrt.tools.request import Request


class Precision(str, Enum):
    fp32 = "fp32"
    fp16 = "fp16"


def path_option(*names: str, metavar: str, help: str) -> object:
    """A path that is checked where it is used, so that a bad file is a failure and not misuse."""
    return Option(*names, metavar=metavar, help=help, readable=False, show_default=False)


MaybePath = Optional[Path]
MaybeText = Optional[str]
Texts = Optional[list[str]]

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Log each step on stderr.")]
Traceback = Annotated[bool, Option("--traceback", help="Show the traceback of an error.")]
Plot = Annotated[
    MaybePath, path_option("--plot", metavar="FILE", help="Draw it, as .png, .svg or .pdf.")
]
Input = Annotated[
    MaybePath,
    path_option("--input", metavar="FILE", help="An image, .npy or .npz, in place of noise."),
]

_Model = Annotated[
    Path,
    Argument(
        readable=False,
        help="A PREFIX-symbol.json, ONNX file, saved model or plan.",
        show_default=False,
    ),
]
_Params = Annotated[
    MaybePath,
    Argument(
        readable=False,
        help="Its .params file. By default the newest epoch beside the symbol.",
        show_default=False,
    ),
]
_Shape = Annotated[
    Texts,
    Option(
        "--shape",
        metavar="NAME=DIMS",
        help="An input's shape: data=1x3x416x416. A size may be MIN:MAX or MIN:OPT:MAX, as in "
        "data=1:8x3x416x416. Repeat it for each input.",
    ),
]
_Outputs = Annotated[
    Texts,
    Option("--outputs", metavar="NAME,...", help="Inner outputs, named as in get_internals()."),
]
_Precision = Annotated[
    Optional[Precision], Option("--precision", help="By default fp32, or a saved model's own.")
]
_Ctx = Annotated[
    MaybeText,
    Option("--ctx", metavar="DEVICE", help="cuda:N or cpu. By default GPU 0, else the CPU."),
]
_NoCache = Annotated[bool, Option("--no-cache", help="Neither reuse nor keep built engines.")]
_NoVerify = Annotated[bool, Option("--no-verify", help="Do not check a build's outputs.")]
_Mean = Annotated[
    MaybeText, Option("--mean", metavar="N[,N,N]", help="Subtract this from pixels of 0 to 255.")
]
_Std = Annotated[MaybeText, Option("--std", metavar="N[,N,N]", help="Then divide them by this.")]
_Imagenet = Annotated[bool, Option("--imagenet", help="The mean and std of GluonCV's models.")]
_Bgr = Annotated[bool, Option("--bgr", help="The model takes images as BGR.")]

# The parameters of `request`, in the groups in which commands take them.
GRAPH = ("shape", "outputs")
DEVICE = ("precision", "ctx")
CHECKS = ("no_cache", "no_verify")
PIXELS = ("mean", "std", "imagenet", "bgr")


def request(
    model: _Model,
    params: _Params = None,
    shape: _Shape = None,
    outputs: _Outputs = None,
    precision: _Precision = None,
    ctx: _Ctx = None,
    no_cache: _NoCache = False,
    no_verify: _NoVerify = False,
    mean: _Mean = None,
    std: _Std = None,
    imagenet: _Imagenet = False,
    bgr: _Bgr = False,
) -> "Request":
    from mxtrt.dispatch.target import parse_ctx
    from mxtrt.tools.request import Request

    try:
        parse_ctx(ctx or "cpu")
    except InputError:
        raise misuse("--ctx", f"{ctx!r} is not cpu or like cuda:0") from None
    return Request(
        model,
        params,
        shapes=shapes_of(shape or []),
        outputs=[name.strip() for names in outputs or [] for name in names.split(",")] or None,
        precision=precision.value if precision else None,
        ctx=ctx,
        cache=not no_cache,
        verify=not no_verify,
        pixels=_pixels(mean, std, imagenet, bgr),
    )


def misuse(option: str, message: str) -> Exception:
    """An error that ends in exit status 2."""
    return typer.BadParameter(message, param_hint=option)


def shapes_of(texts: Iterable[str]) -> Ranges:
    ranges: Ranges = {}
    for text in texts:
        name, _, dims = text.rpartition("=")
        if name in ranges:
            raise misuse("--shape", f"{name!r} is given twice")
        try:
            sizes = [list(map(int, dim.split(":"))) for dim in dims.lower().split("x")]
            found = parse_shapes({name: sizes})
        except (ValueError, InputError):
            found = {}
        if not (name and found):
            raise misuse(
                "--shape",
                f"{text!r} is not like data=1x3x416x416. After the input's name, each size is a "
                "positive number, MIN:MAX or MIN:OPT:MAX, in rising order. An input has at most "
                f"{MAX_RANK} dimensions and {MAX_ELEMENTS:,} elements",
            )
        ranges |= found
    return ranges


def keep_inputs(option: str, written: Path, inputs: Iterable[Path | None]) -> None:
    """Refuses to write over an input, under whatever name."""
    for path in filter(None, inputs):
        if written.exists() and path.exists() and written.samefile(path):
            raise misuse(option, f"it would overwrite the input {path}; choose another name")


def check_plot(plot: Path | None, inputs: Iterable[Path | None]) -> None:
    from mxtrt.tools.charts import check_chart

    if plot:
        keep_inputs("--plot", plot, inputs)
        try:
            check_chart(plot)
        except InputError as error:
            raise misuse("--plot", str(error)) from None


def _pixels(mean: str | None, std: str | None, imagenet: bool, bgr: bool) -> "Preprocess | None":
    from mxtrt.preprocess import Preprocess

    if imagenet and (mean or std):
        raise misuse("--imagenet", "it sets the mean and the std; leave --mean and --std out")
    if imagenet:
        return Preprocess.imagenet(bgr)
    if not (mean or std or bgr):
        return None
    divisors = _per_channel("--std", std or "1")
    if not all(divisors):
        raise misuse("--std", "pixels cannot be divided by 0")
    return Preprocess(_per_channel("--mean", mean or "0"), divisors, bgr)


def _per_channel(option: str, text: str) -> list[float]:
    try:
        numbers = list(map(float, text.split(",")))
    except ValueError:
        numbers = []
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise misuse(option, f"{text!r} is not one number, or three like 123.7,116.3,103.5")
    return numbers
