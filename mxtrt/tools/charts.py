"""Charts, drawn with matplotlib (the extra `plot`) and with no display."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mxtrt.errors import InputError, MxtrtError
from mxtrt.files import PathLike, atomic_write
from mxtrt.tools.timing import Timing

FORMATS = (".png", ".svg", ".pdf")
GREEN, BLUE, ORANGE, GREY, RED = "#5b9a1e", "#3d74b0", "#e0912f", "#8a8f98", "#c44e52"

_COLOURS = (GREEN, BLUE, ORANGE, GREY, RED, "#8172b3", "#4fb0b5", "#937860")
# Names come from users' files, so a $ in one must not start a formula.
_STYLE = {"text.parse_math": False, "font.size": 9, "savefig.dpi": 150}


def check_chart(path: PathLike) -> None:
    """Raises if no chart can be drawn to `path`, before any work is spent on it."""
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"cannot draw {path}: its name must end in {', '.join(FORMATS)}")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise MxtrtError("charts need matplotlib; run: pip install matplotlib") from None


@contextmanager
def figure(path: PathLike, width: float, height: float, title: str) -> Iterator[Any]:
    """A matplotlib Figure, sized in inches, that is written to `path` when the block ends."""
    check_chart(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):  # type: ignore[arg-type, unused-ignore]
        canvas = Figure((width, height), layout="constrained")
        canvas.suptitle(title, fontsize=11, fontweight="bold", wrap=True)
        yield canvas
        with atomic_write(path) as file:
            canvas.savefig(file, format=Path(path).suffix.lower()[1:])


def bar_chart(
    panels: Mapping[str, Mapping[str, Timing]], path: PathLike, *, title: str, columns: int = 1
) -> None:
    """A panel for each heading, with a bar to each median and a whisker to its p99.

    Each panel has its own scale. A bar's name gives it the same colour in every panel.
    """
    names = list(dict.fromkeys(name for bars in panels.values() for name in bars))
    rows, tallest = -(-len(panels) // columns), max(map(len, panels.values()))
    width, height = 3 + 4 * columns, 0.7 + rows * (0.65 + 0.28 * tallest)
    with figure(path, width, height, title) as canvas:
        for index, (heading, bars) in enumerate(panels.items()):
            colours = [_COLOURS[names.index(name) % len(_COLOURS)] for name in bars]
            axes = canvas.add_subplot(rows, columns, index + 1)
            axes.set_title(heading, loc="left", fontsize=10)
            _draw_bars(axes, bars, colours)
        canvas.supxlabel("milliseconds: the median, with a whisker to p99", fontsize=9)


def _draw_bars(axes: Any, bars: Mapping[str, Timing], colours: Sequence[str]) -> None:
    medians = [timing.median_ms for timing in bars.values()]
    tails = [timing.p99_ms - timing.median_ms for timing in bars.values()]
    places, whiskers = range(len(bars)), [[0] * len(bars), tails]
    drawn = axes.barh(places, medians, xerr=whiskers, color=colours, ecolor="#444", capsize=2)
    labels = [f"{_short(t.median_ms)} (p99 {_short(t.p99_ms)})" for t in bars.values()]
    axes.bar_label(drawn, labels, padding=4)
    axes.set_yticks(places, list(bars))
    axes.invert_yaxis()
    axes.margins(x=0.36)
    axes.spines[["top", "right"]].set_visible(False)


def _short(milliseconds: float) -> str:
    return f"{milliseconds:.3g}" if milliseconds < 100 else f"{milliseconds:.0f}"
