"""Time mxtrt and its peers on GPU 0: python -m benchmarks.run MODELS -o RESULTS

MODELS is a folder from benchmarks/prepare.py. Each row has a process and a JSON file of its own,
and a row that has its file is not run again. Needs PyTorch, torchvision, Polygraphy and Pillow.
"""

import argparse
import json
import multiprocessing
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.plan import ROWS, Row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RESULTS")
    parser.add_argument("--only", nargs="+", choices=list(map(str, ROWS)), metavar="FILE@BATCH")
    parser.add_argument(
        "--jobs",
        type=int,
        default=1,
        help="rows that build at once; they are timed one at a time, when all are ready",
    )
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    rows = [row for row in ROWS if str(row) in (options.only or [str(row)])]
    rows = [row for row in rows if not (options.output / f"{row}.json").exists()]
    failures = 0
    for first in range(0, len(rows), options.jobs):
        failures += _run_wave(rows[first : first + options.jobs], options.models, options.output)
    return int(failures > 0)


def _run_wave(rows: list[Row], models: Path, output: Path) -> int:
    """The number of rows that failed.

    Rows that fill the GPU fail, or make cuDNN settle for slower kernels. So none is timed unless
    all are ready, and otherwise each half of the wave starts again.
    """
    with _started(rows, models) as pipes:
        problems = [_receive(pipe) for pipe in pipes]
        if len(rows) == 1 or not any(problems):
            return sum(map(partial(_time, output), rows, pipes, problems))
    print(f"not all of these {len(rows)} rows got ready; trying fewer at once", file=sys.stderr)
    half = len(rows) // 2
    return _run_wave(rows[:half], models, output) + _run_wave(rows[half:], models, output)


@contextmanager
def _started(rows: list[Row], models: Path) -> Iterator[list[Connection]]:
    spawn, processes, pipes = multiprocessing.get_context("spawn"), [], []
    try:
        for row in rows:
            ours, theirs = spawn.Pipe()
            process = spawn.Process(target=_work, args=(row, models, theirs))
            process.start()
            theirs.close()
            processes.append(process)
            pipes.append(ours)
        yield pipes
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()


def _time(output: Path, row: Row, pipe: Connection, result: dict | str | None) -> bool:
    """True if the row failed. `result` is None for a row that is ready."""
    if result is None:
        pipe.send("go")
        result = _receive(pipe)
    if not isinstance(result, dict):
        print(f"{row} failed: {result}", file=sys.stderr)
        return True
    (output / f"{row}.json").write_text(json.dumps(result, indent=1))
    print(row, *(f"| {name} {t['median_ms']:.3f}" for name, t in result["times"].items()))
    return False


def _receive(pipe: Connection) -> dict | str | None:
    try:
        return pipe.recv()
    except EOFError:
        return "its process died"


def _work(row: Row, models: Path, pipe: Connection) -> None:
    try:
        from benchmarks.row import Contest

        started = time.perf_counter()
        contest = Contest(row, models)
        print(f"{row} is ready after {time.perf_counter() - started:.0f} s", file=sys.stderr)
        pipe.send(None)
        pipe.recv()
        pipe.send(contest.measure())
    except Exception:
        pipe.send(traceback.format_exc(limit=-4))
    pipe.recv()  # tearing CUDA down now would disturb the next row


if __name__ == "__main__":
    sys.exit(main())
