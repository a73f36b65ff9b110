"""The benchmark's waves, with workers that need no GPU."""

import json
import multiprocessing
from pathlib import Path

import pytest

from benchmarks import run
from benchmarks.plan import ROWS

ROOM = 2  # rows that fit at once


def crowded_work(row, folder, pipe):
    """A wave that is too large has a row that fails. The others say how large it is."""
    wave = json.loads(Path(folder, "wave").read_text())
    is_broken = row.batch == 32 and row.model == "MobileNetV2"
    pipe.send("broken" if is_broken else "full" if wave.index(str(row)) >= ROOM else None)
    pipe.recv()
    pipe.send({"times": {}, "wave": len(wave)})
    pipe.recv()


@pytest.fixture
def crowded(monkeypatch):
    started, fork = run._started, multiprocessing.get_context("fork")

    def announced(rows, folder):
        Path(folder, "wave").write_text(json.dumps(list(map(str, rows))))
        return started(rows, folder)

    monkeypatch.setattr(run, "_started", announced)
    monkeypatch.setattr(run, "_work", crowded_work)
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: fork)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_no_row_is_timed_beside_one_that_failed_to_get_ready(crowded, tmp_path, capsys):
    assert run._run_wave(ROWS[:7], tmp_path, tmp_path) == 1
    waves = {path.stem: json.loads(path.read_text())["wave"] for path in tmp_path.glob("*.json")}
    assert waves.keys() == set(map(str, ROWS[:7])) - {"mobilenetv2_1.0@32"}
    assert max(waves.values()) == ROOM
    assert capsys.readouterr().err.count("failed") == 1
