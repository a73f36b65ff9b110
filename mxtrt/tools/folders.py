"""The files that `mxtrt run` reads, and where their results go."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mxtrt.errors import InputError
from mxtrt.files import atomic_write
from mxtrt.tools.samples import ARRAY_SUFFIXES

RESULTS = "results.jsonl"
_SUFFIXES = (*ARRAY_SUFFIXES, ".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm")


class Item(NamedTuple):
    """`name` is the path from the folder that holds all inputs, so no two items share one."""

    path: Path
    name: str


@dataclass(frozen=True)
class Folder:
    """The folder for results. `inputs` holds the real paths that it must not write over."""

    path: Path
    inputs: frozenset[str]

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        target = self.path / name
        if os.path.realpath(target) in self.inputs:
            raise InputError(f"{target} is an input, so it was not written; choose another -o")
        with atomic_write(target) as file:
            yield file


def find_items(inputs: Sequence[Path], output: Path) -> list[Item]:
    """Each file that is named, and the images and arrays under each folder, in sorted order."""
    paths = [
        path for given in inputs for path in (_under(given, output) if given.is_dir() else [given])
    ]
    if not paths:
        raise InputError(
            f"found no images, .npy or .npz files in {', '.join(map(str, inputs))}; check the path"
        )
    by_place = {os.path.abspath(path): path for path in paths}  # noqa: PTH100  (keeps links)
    root = os.path.commonpath([Path(place).parent for place in by_place])
    return [Item(path, os.path.relpath(place, root)) for place, path in by_place.items()]


def _under(folder: Path, output: Path) -> list[Path]:
    """A folder that cannot be listed stands for itself, to be reported as a bad file."""
    found: list[Path] = []
    results = output.resolve()
    for parent, folders, files in os.walk(folder, onerror=lambda e: found.append(Path(e.filename))):
        folders[:] = [n for n in folders if n[0] != "." and Path(parent, n).resolve() != results]
        wanted = (name for name in files if name[0] != "." and name.lower().endswith(_SUFFIXES))
        found.extend(Path(parent, name) for name in wanted)
    return sorted(found)
