"""Starts a pipeline's calls in groups, each once the group before it has ended.

Calls that are at the same layer at the same time take up to an eighth less time than calls that
start whenever their inputs arrive.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mxtrt.runtime.cuda import Context, check, driver
from mxtrt.runtime.runner import Pending

CONVOY = 4  # calls at most
GROUPS = 2  # under way: one computes while the next is copied
_HAS_COME = driver.CUresult.CUDA_SUCCESS


@dataclass(eq=False)
class Member:
    """A call whose inputs are on their way on `stream`."""

    stream: Any
    launch: Callable[[], None]
    download: Callable[[], Pending]
    pending: Pending | None = None

    def go(self, computed: Any = None) -> Pending:
        """`computed` is an event to record before the download."""
        self.launch()
        if computed is not None:
            check(driver.cuEventRecord(computed, self.stream))
        self.pending = self.download()
        return self.pending


class Convoys:
    """Those of one pipeline. Its methods need the CUDA context to be current."""

    def __init__(self, context: Context) -> None:
        # Not the lanes' events: a lane may be freed while its event is still in `_computing`.
        self._gate, *self._events = (context.event(self) for _ in range(1 + CONVOY))
        self._waiting: list[Member] = []
        self._computing: list[Any] = []  # the events of the last group that may be yet to come

    def join(self, member: Member, size: int) -> int:
        """The group leaves when it has `size` members, or sooner if the GPU has nothing to do.

        Returns how many calls are worth having under way. A source that the GPU keeps up with, such
        as a camera, gains nothing by waiting for its results.
        """
        while self._computing and driver.cuEventQuery(self._computing[-1])[0] is _HAS_COME:
            self._computing.pop()
        keeps_up = not self._computing and not self._waiting
        self._waiting.append(member)
        if len(self._waiting) >= size or not self._computing:
            self._leave()
        return GROUPS * (1 if keeps_up else size)

    def finish(self, member: Member) -> list[np.ndarray]:
        if member in self._waiting:
            self._leave()
        return (member.pending or member.go())()  # it goes alone if its group failed to leave

    def _leave(self) -> None:
        members, self._waiting = self._waiting, []
        last = members[-1].stream  # its inputs are the last to arrive
        for event in self._computing:
            check(driver.cuStreamWaitEvent(last, event, 0))
        check(driver.cuEventRecord(self._gate, last))
        self._computing = self._events[: len(members)]
        for member, event in zip(members, self._computing):
            check(driver.cuStreamWaitEvent(member.stream, self._gate, 0))
            member.go(event)
