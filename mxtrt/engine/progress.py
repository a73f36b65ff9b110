"""Watching a build: a progress bar, and Ctrl-C."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from mxtrt.engine.library import tensorrt

QUIET_SECONDS = 2.0  # a build that ends sooner shows no bar


@contextmanager
def held_interrupt() -> Iterator[list[BaseException]]:
    """Holds Ctrl-C back until the block ends. The list is empty until it has been pressed.

    While TensorRT works, Python runs only inside its callbacks, which swallow any exception.
    """
    held: list[BaseException] = []
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield held
        return

    def hold(number: int, frame: FrameType | None) -> None:
        try:
            previous(number, frame)
        except BaseException as interrupt:
            held.append(interrupt)

    signal.signal(signal.SIGINT, hold)
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, previous)
        if held:
            raise held[0] from None


class Phases:
    """TensorRT's nested phases as one fraction that never goes back."""

    def __init__(self) -> None:
        self.fraction = 0.0
        # For each open phase: where its span starts, the width of a step, and the steps done.
        self._open: dict[str, tuple[float, float, int]] = {}

    def start(self, name: str, parent: str | None, steps: int) -> None:
        origin, width, done = self._open.get(parent or "", (0.0, 1.0, 0))
        self._open[name] = (origin + width * done, width / max(steps, 1), 0)

    def step(self, name: str, step: int) -> None:
        origin, width, _ = self._open.get(name, (0.0, 0.0, 0))
        self._open[name] = (origin, width, step + 1)
        self.fraction = min(1.0, max(self.fraction, origin + width * (step + 1)))


@contextmanager
def watched(config: Any, label: str, interrupts: list[BaseException]) -> Iterator[None]:
    """Shows the progress of a build with `config`, and stops it once `interrupts` has an entry."""
    trt = tensorrt()
    if not hasattr(trt, "IProgressMonitor"):
        yield
        return
    phases, bar = Phases(), _bar(label)

    class Monitor(trt.IProgressMonitor):  # type: ignore[name-defined]
        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            phases.start(name, parent, steps)

        def step_complete(self, name: str, step: int) -> bool:
            phases.step(name, step)
            bar.update(phases.fraction - bar.n)
            return not interrupts

        def phase_finish(self, name: str) -> None:
            pass

    config.progress_monitor = monitor = Monitor()  # noqa: F841  (must outlive the build)
    with bar:
        yield


def _bar(label: str) -> Any:
    # The plain bar needs no widget extension, and Jupyter redraws it as a terminal does.
    from tqdm import tqdm

    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return tqdm(
        desc=f"Building {label}",
        total=1.0,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}",
        delay=QUIET_SECONDS,
        miniters=0,
        leave=False,
        disable=False if in_notebook else None,
    )
