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
    spawn, workers, failures = multiprocessing.get_context("spawn"), [], 0
    for row in rows:
        ours, theirs = spawn.Pipe()
        process = spawn.Process(target=_work, args=(row, models, theirs))
        process.start()
        theirs.close()
        workers.append((row, process, ours))
    try:
        problems = [_receive(pipe) for *_, pipe in workers]
        for (row, _, pipe), result in zip(workers, problems):
            if result is None:
                pipe.send("go")
                result = _receive(pipe)
            if isinstance(result, str):
                failures += 1
                print(f"{row} failed: {result}", file=sys.stderr)
                continue
            (output / f"{row}.json").write_text(json.dumps(result, indent=1))
            print(row, *(f"| {name} {t['median_ms']:.3f}" for name, t in result["times"].items()))
    finally:
        for _, process, _ in workers:
            process.kill()
        for _, process, _ in workers:
            process.join()
    return failures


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
