"""Waiting for a build: a progress bar, and Ctrl-C."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from mxtrt.engine.device import context_setter
from mxtrt.engine.library import tensorrt

QUIET_SECONDS = 2.0  # a build that ends sooner shows no bar
_REDRAW_SECONDS = 0.2


class Progress:
    """TensorRT's nested phases as one fraction that never goes back, and the wish to stop."""

    def __init__(self) -> None:
        self.fraction, self.wanted = 0.0, True
        self._monitor: Any = None
        # For each open phase: where its span starts, the width of a step, and the steps done.
        self._open: dict[str, tuple[float, float, int]] = {}

    def start(self, name: str, parent: str | None, steps: int) -> None:
        origin, width, done = self._open.get(parent or "", (0.0, 1.0, 0))
        self._open[name] = (origin + width * done, width / max(steps, 1), 0)

    def step(self, name: str, step: int) -> None:
        origin, width, _ = self._open.get(name, (0.0, 0.0, 0))
        self._open[name] = (origin, width, step + 1)
        self.fraction = min(1.0, max(self.fraction, origin + width * (step + 1)))

    def follow(self, config: Any) -> None:
        """Hears of the build that uses `config`, and stops it when it is no longer wanted."""
        trt, progress = tensorrt(), self
        if not hasattr(trt, "IProgressMonitor"):
            return

        class Monitor(trt.IProgressMonitor):  # type: ignore[name-defined]
            def phase_start(self, name: str, parent: str | None, steps: int) -> None:
                progress.start(name, parent, steps)

            def step_complete(self, name: str, step: int) -> bool:
                progress.step(name, step)
                return progress.wanted

            def phase_finish(self, name: str) -> None:
                pass

        config.progress_monitor = self._monitor = Monitor()


def watch(build: Callable[[Progress], bytes], label: str) -> bytes:
    """Runs `build` on a thread of its own, with the caller's CUDA context, and shows its progress.

    TensorRT can go many seconds without a callback, so Ctrl-C does not wait for it: the caller
    gets KeyboardInterrupt at once, and the thread ends at TensorRT's next step.
    """
    progress, set_context = Progress(), context_setter()
    outcome: Future[bytes] = Future()

    def work() -> None:
        try:
            set_context()
            outcome.set_result(build(progress))
        except BaseException as error:
            outcome.set_exception(error)

    # Not a daemon: Python must not shut down under TensorRT's callbacks.
    thread = threading.Thread(target=work, name="mxtrt-build", daemon=False)
    try:
        with _bar(label) as bar:
            thread.start()
            while wait([outcome], _REDRAW_SECONDS).not_done:
                bar.update(progress.fraction - bar.n)
    finally:
        progress.wanted = False
    thread.join()
    return outcome.result()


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
