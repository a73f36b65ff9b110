"""A picture of a model's segments, and of the buffers that pass between them."""

import textwrap
from typing import Any, NamedTuple

from mxtrt.errors import InputError
from mxtrt.files import PathLike
from mxtrt.program import ENGINE, MXNET
from mxtrt.tools.charts import BLUE, GREEN, GREY, RED, figure
from mxtrt.tools.inspection import Inspection, Stage, Tensor

_MOST_SEGMENTS = 60
_LOOKS = {ENGINE: ("TensorRT engine", GREEN), MXNET: ("MXNet on the CPU", RED)}
_HALF_HEIGHT, _WIDTH, _LETTERS = 0.36, 0.8, 88


class _Box(NamedTuple):
    title: str
    text: str
    colour: str
    reads: list[str]
    writes: list[str]


def draw_segments(inspection: Inspection, path: PathLike) -> None:
    stages = inspection.segments
    if not stages:
        why = "its blockers stop the dry run" if inspection.runs is False else inspection.notes[-1]
        raise InputError(f"{inspection.model} has no segments to draw: {why}")
    boxes = list(map(_box, stages[:_MOST_SEGMENTS]))
    if rest := stages[_MOST_SEGMENTS:]:
        reads = [name for stage in rest for name in stage.inputs]
        writes = [name for stage in rest for name in stage.outputs]
        boxes.append(_Box(f"{len(rest)} more segments", "", GREY, reads, writes))
    inputs, outputs = inspection.inputs, inspection.outputs
    boxes.insert(0, _Box("inputs", _listed(inputs), GREY, [], [t.name for t in inputs]))
    boxes.append(_Box("outputs", _listed(outputs), GREY, [t.name for t in outputs], []))

    with figure(path, 8, 0.5 + 0.9 * len(boxes), f"{inspection.model}: segments") as canvas:
        axes = canvas.add_subplot(xlim=(-0.01, 1), ylim=(len(boxes) - 0.5, -0.5))
        axes.set_axis_off()
        for row, box in enumerate(boxes):
            _draw_box(axes, row, box)
        writer = {name: row for row, box in enumerate(boxes) for name in box.writes}
        links = {(writer[name], row) for row, box in enumerate(boxes) for name in box.reads}
        for start, end in sorted(link for link in links if link[0] < link[1]):
            _draw_link(axes, start, end)


def _box(stage: Stage) -> _Box:
    label, colour = _LOOKS.get(stage.kind, (f"CUDA kernel ({stage.kind})", BLUE))
    if stage.kind != ENGINE:
        return _Box(label, stage.detail, colour, stage.inputs, stage.outputs)
    held = ", ".join(f"{count}\N{NO-BREAK SPACE}{op}" for op, count in stage.operators.items())
    return _Box(f"{label}: {stage.detail}", held, colour, stage.inputs, stage.outputs)


def _listed(tensors: list[Tensor]) -> str:
    return ", ".join(f"{tensor.name}\N{NO-BREAK SPACE}{tensor.shape or ''}" for tensor in tensors)


def _draw_box(axes: Any, row: int, box: _Box) -> None:
    for style in {"color": box.colour, "alpha": 0.14}, {"fill": False, "edgecolor": box.colour}:
        axes.barh(row, _WIDTH, 2 * _HALF_HEIGHT, **style)
    text = textwrap.fill(box.text, _LETTERS, max_lines=2, placeholder=" ...")
    axes.text(0.015, row - 0.2, box.title, va="center", fontweight="bold", fontsize=10)
    axes.text(0.015, row + 0.12, text, va="center", fontsize=8)


def _draw_link(axes: Any, start: int, end: int) -> None:
    """Straight down to the next box, and round the side to any later one."""
    ends = (_WIDTH / 2, end - _HALF_HEIGHT), (_WIDTH / 2, start + _HALF_HEIGHT)
    bend = 0.0
    if end > start + 1:
        ends = (_WIDTH, end - 0.15), (_WIDTH, start + 0.15)
        bend = -3 / (end - start + 3)
    arrow = {"arrowstyle": "-|>", "color": "#444", "connectionstyle": f"arc3,rad={bend}"}
    axes.annotate("", *ends, arrowprops=arrow | {"shrinkA": 0, "shrinkB": 0})
