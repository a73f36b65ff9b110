"""`mxtrt run`: from files and folders to a folder of results."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from mxtrt.errors import ModelFileError
from mxtrt.tools.cluster import lines_from_ray
from mxtrt.tools.folders import RESULTS, Folder, find_items
from mxtrt.tools.request import Request
from mxtrt.tools.text import counted
from mxtrt.tools.worker import Detecting, Worker


@dataclass(frozen=True)
class Summary:
    results: str
    files: int
    failed: int
    seconds: float

    def __str__(self) -> str:
        failures = f", of which {self.failed:,} failed" if self.failed else ""
        files = counted(self.files, "file")
        return f"Wrote {self.results}: {files}{failures}, in {self.seconds:.1f} s"


def run_files(
    request: Request,
    inputs: Sequence[Path],
    output: Path,
    detecting: Detecting,
    on_ray: bool,
    on_error: Callable[[str], None],
) -> Summary:
    """Each line is written as soon as it is known, so a run that is cut short keeps its results."""
    started, items = time.perf_counter(), find_items(inputs, output)
    read = [*request.files, *(item.path for item in items)]
    folder = Folder(output.absolute(), frozenset(map(os.path.realpath, read)))
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ModelFileError(
            f"cannot make the folder {output}: {error.strerror}. Choose another -o"
        ) from None
    if on_ray:
        lines = lines_from_ray(request, folder, detecting, items)
    else:
        lines = Worker(request, folder, detecting).lines(items)
    first, failed = next(lines), 0  # a model that does not load leaves earlier results alone
    with (output / RESULTS).open("w", buffering=1, encoding="utf-8") as file:
        every = chain([first], lines)
        for line in tqdm(every, total=len(items), unit="file", leave=False, disable=None):
            print(line.json, file=file)
            if line.error:
                failed += 1
                with tqdm.external_write_mode():
                    on_error(line.error)
    return Summary(str(output / RESULTS), len(items), failed, time.perf_counter() - started)
