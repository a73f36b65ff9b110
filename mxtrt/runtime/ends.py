"""Tells a lane's CUDA graphs where the arrays of the next call are."""

from collections.abc import Sequence
from typing import NamedTuple

from mxtrt.runtime.buffers import ALIGNMENT
from mxtrt.runtime.capture import Word
from mxtrt.runtime.cuda import check, driver


class End(NamedTuple):
    """An input or an output, whose own buffer is at `home`.

    `ferry` holds the caller's address. `in_place` are the words of the engines that hold the
    tensor's, if they can be pointed at the caller's array instead.
    """

    home: int
    is_watched: bool
    ferry: Word
    in_place: Sequence[Word]


class Ends:
    """A lane's inputs, or its outputs. They move at different times, so each has its own."""

    def __init__(self, ends: Sequence[End]) -> None:
        self._ends, self._addresses = ends, [0] * len(ends)

    def aim(self, addresses: list[int]) -> None:
        """A 0 leaves a tensor in its own buffer. A launch that is under way is not affected."""
        if addresses == self._addresses:
            return
        self._addresses, stale = addresses, set()
        for address, (home, is_watched, ferry, in_place) in zip(addresses, self._ends):
            if in_place and address and not address % ALIGNMENT:
                home, address = address, -address if is_watched else 0
            for node, place, offset in in_place:
                if node.words[place] != home + offset:
                    node.words[place] = home + offset
                    stale.add(node)
            if ferry.node.words[ferry.place] != address:
                ferry.node.words[ferry.place] = address
                stale.add(ferry.node)
        for node in stale:
            check(driver.cuGraphExecKernelNodeSetParams(*node.update))
