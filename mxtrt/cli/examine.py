"""The commands that only look."""

from typing import TYPE_CHECKING

from mxtrt.cli import options
from mxtrt.cli.application import takes_model
from mxtrt.cli.console import show

if TYPE_CHECKING:
    from mxtrt.tools.request import Request


def doctor(as_json: options.Json = False) -> None:
    """Check MXNet, TensorRT, the driver and the GPUs.

    Says which route a model would take, and gives the command that mends each problem.
    """
    from mxtrt.doctor import diagnose

    show(diagnose(), as_json)


@takes_model("params", *options.GRAPH)
def inspect(request: "Request", plot: options.Plot = None, as_json: options.Json = False) -> None:
    """List a model's inputs, operators, segments and blockers.

    A dry run, which needs no GPU and no TensorRT. Segments and output shapes need --shape.
    """
    from mxtrt.tools.inspection import inspect_model
    from mxtrt.tools.segment_chart import draw_segments

    options.check_plot(plot, request.files)
    inspection = inspect_model(request)
    show(inspection, as_json)
    if plot:
        draw_segments(inspection, plot)
