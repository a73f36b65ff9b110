"""The lanes of one program, made when they are first needed and kept for recent shapes."""

import threading
from collections import OrderedDict

from mxtrt.engine.library import is_rtx
from mxtrt.errors import DeviceError
from mxtrt.runtime.heap import returning_memory
from mxtrt.runtime.lane import Lane, Loaded
from mxtrt.shapes import Shapes

MAX_SHAPES = 16
# TensorRT-RTX compiles kernels for each new shape, which hold hundreds of megabytes of host memory
# until they are stored and loaded again, and some fifteen after that. Both counts are of shapes.
RENEW_AFTER, FORGET_AFTER = 4, 64


class LanePool:
    """Any thread may take a lane, with the CUDA context current."""

    def __init__(self, loaded: Loaded, pipeline_bytes: int) -> None:
        self.loaded, self._pipeline_bytes = loaded, pipeline_bytes
        self.idle: OrderedDict[Shapes, list[Lane]] = OrderedDict()
        self._compiled_for: set[Shapes] = set()
        self._making = threading.Lock()

    def take(self, shapes: Shapes) -> tuple[Lane, list[Lane]]:
        """A lane, and the list to append it to after use. If that was dropped, both are freed."""
        try:  # each step is atomic, which spares the usual call a lock
            home = self.idle[shapes]
            self.idle.move_to_end(shapes)
            return home.pop(), home
        except LookupError:
            pass
        with self._making:
            if shapes in self._compiled_for or not is_rtx():
                lane = self._make(shapes)
            else:
                with returning_memory():
                    lane = self._compile(shapes)
            home = self.idle.setdefault(shapes, [])
            if len(self.idle) > MAX_SHAPES:
                self.idle.popitem(last=False)
        return lane, home

    def room_for(self, lane: Lane) -> int:
        """How many such lanes one pipeline of calls or chunks may hold."""
        return max(self._pipeline_bytes // lane.nbytes, 1)

    def _compile(self, shapes: Shapes) -> Lane:
        if (count := len(self._compiled_for)) and not count % RENEW_AFTER:
            if forget := count >= FORGET_AFTER:
                self._compiled_for.clear()
            self.loaded = self.loaded.renewed(forget)
            self.idle.clear()
        self._compiled_for.add(shapes)
        lane = self._make(shapes)
        for engine in self.loaded.engines:
            engine.store_compiled()
        return lane

    def _make(self, shapes: Shapes) -> Lane:
        try:
            return Lane(self.loaded, shapes)
        except DeviceError:
            if not self.idle:
                raise
        self.idle.clear()  # those of other shapes may hold the memory that it needs
        return Lane(self.loaded, shapes)
