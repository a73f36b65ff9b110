"""The commands that run a model."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from mxtrt.cli import options
from mxtrt.cli.application import takes_model
from mxtrt.cli.console import complain, show

if TYPE_CHECKING:
    from mxtrt.tools.request import Request


@takes_model(*options.GRAPH, *options.DEVICE, *options.CHECKS, *options.PIXELS)
def run(
    request: "Request",
    inputs: Annotated[
        list[Path],
        Argument(
            readable=False,
            help="An optional .params file, then images, .npy and .npz files, or folders of them.",
            show_default=False,
        ),
    ],
    output: Annotated[
        Path, options.path_option("--output", "-o", metavar="DIR", help="The folder for results.")
    ],
    threshold: Annotated[
        float, Option(min=0, max=1, metavar="SCORE", help="A detector's lowest score.")
    ] = 0.5,
    classes: Annotated[
        options.MaybeText, Option(metavar="NAME,...", help="A detector's class names, by id.")
    ] = None,
    ray: Annotated[bool, Option("--ray", help="Use Ray Data, with one actor per GPU.")] = False,
    as_json: options.Json = False,
) -> None:
    """Run a model on images and arrays.

    Writes a line for each file to DIR/results.jsonl, large outputs as .npy, and a picture with
    boxes for a detector. A bad file does not stop the rest, but the exit status is then 1.
    """
    from mxtrt.tools.folders import RESULTS
    from mxtrt.tools.running import run_files
    from mxtrt.tools.worker import Detecting

    if inputs[0].suffix == ".params":
        request, inputs = replace(request, params=inputs[0]), inputs[1:]
    if not inputs:
        raise options.misuse("INPUTS", "name at least one file or folder after the weights")
    for path in output, output / RESULTS:
        options.keep_inputs("-o", path, [*inputs, *request.files])
    detecting = Detecting(threshold, classes.split(",") if classes else None)
    summary = run_files(request, inputs, output, detecting, ray, lambda e: complain("error", e))
    show(summary, as_json)
    if summary.failed:
        raise typer.Exit(1)


@takes_model("params", *options.GRAPH, *options.DEVICE, *options.PIXELS)
def compare(
    request: "Request", sample: options.Input = None, as_json: options.Json = False
) -> None:
    """Check a build against MXNet, and name where they part.

    Without MXNet, the reference is the plain fp32 graph. The exit status is 1 if they part.
    """
    from mxtrt.tools.comparison import compare_model

    comparison = compare_model(request, sample)
    show(comparison, as_json)
    if not comparison.agrees:
        raise typer.Exit(1)


@takes_model("params", *options.GRAPH, *options.DEVICE, *options.CHECKS, *options.PIXELS)
def bench(
    request: "Request",
    sample: options.Input = None,
    calls: Annotated[int, Option(min=1, metavar="N", help="Stop after so many calls.")] = 1000,
    seconds: Annotated[float, Option(min=0, metavar="S", help="Or after so many seconds.")] = 5,
    plot: options.Plot = None,
    as_json: options.Json = False,
) -> None:
    """Measure latency and throughput.

    Times model(x) and model.map from NumPy to NumPy, on rotating inputs, and checks the outputs.
    """
    from mxtrt.tools.benchmark import bench_model

    options.check_plot(plot, [*request.files, sample])
    benchmark = bench_model(request, sample, calls, seconds)
    show(benchmark, as_json)
    if plot:
        benchmark.draw(plot)
