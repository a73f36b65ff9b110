import os
import signal
from pathlib import Path

import numpy as np
import pytest

from mxtrt.engine.archive import read_archive, write_archive
from mxtrt.engine.cache import Cache, content_key, open_cache
from mxtrt.errors import InputError
from tests.engine.graphs import start_python

BLOB = {"plan": bytes(10_000)}


def test_keys_differ_with_value_type_shape_and_order():
    zeros = np.zeros((2, 3), np.float32)
    cases = [
        *[(), ("",), ("", ""), ("ab",), ("a", "b"), ("b", "a"), (b"ab",), ("\udc80",)],
        *[(zeros,), (zeros.T,), (zeros.view(np.int32),), (zeros.tobytes(),), (zeros + 1,)],
        *[(np.zeros(()),), (np.zeros(1),), (np.zeros((0, 2)),), (np.zeros((2, 0)),)],
    ]
    assert len({content_key(*parts) for parts in cases}) == len(cases)


def test_keys_ignore_the_layout_in_memory():
    array = np.arange(12).reshape(3, 4)
    assert content_key(np.asfortranarray(array)) == content_key(array)
    assert content_key(array[0, ::2]) == content_key(np.array([0, 2]))


def test_the_argument_picks_the_folder(tmp_path, monkeypatch):
    assert open_cache(True).folder == Path(os.environ["MXTRT_CACHE_DIR"])
    assert open_cache(str(tmp_path)).folder == tmp_path
    assert open_cache("~/plans").folder == Path.home() / "plans"
    monkeypatch.delenv("MXTRT_CACHE_DIR")
    assert "mxtrt" in open_cache(True).folder.parts
    for wrong in (None, "", 1):
        with pytest.raises(InputError, match="cache="):
            open_cache(wrong)


def test_false_stores_nothing():
    cache = open_cache(False)
    cache.put("key", {}, BLOB)
    assert cache.get("key") is None


def test_a_damaged_entry_is_a_miss_and_heals(tmp_path):
    cache = Cache(tmp_path)
    cache.put("../key", {"n": 1}, BLOB)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes().replace(bytes(100), b"x" * 100, 1))
    assert cache.get("../key") is None
    cache.put("../key", {"n": 2}, BLOB)
    assert cache.get("../key") == ({"n": 2}, BLOB)


def test_drops_the_least_recently_used_and_only_its_own_files(tmp_path):
    cache = Cache(tmp_path, max_bytes=25_000)
    kept = [tmp_path / name for name in ("notes.txt", "mine.mxtrt-cache", "a" * 64)]
    abandoned, in_use = tmp_path / ".mxtrt-1.unfinished", tmp_path / ".mxtrt-2.unfinished"
    for path in (*kept, abandoned):
        path.write_bytes(bytes(50_000))
    cache.put("a", {}, BLOB)
    cache.put("b", {}, BLOB)
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    in_use.touch()
    cache.get("a")
    cache.put("c", {}, BLOB)
    cache.put("too large", {}, {"plan": bytes(30_000)})
    assert [key for key in ("a", "b", "c", "too large") if cache.get(key)] == ["a", "c"]
    assert all(path.exists() for path in (*kept, in_use))
    assert not abandoned.exists()


def test_a_file_in_the_folders_place_stops_nothing(tmp_path, caplog):
    (tmp_path / "cache").write_text("mine")
    cache = Cache(tmp_path / "cache")
    cache.put("key", {}, BLOB)
    assert cache.get("key") is None
    assert "not cached" in caplog.text
    assert (tmp_path / "cache").read_text() == "mine"


OUTGROW = """
import resource, signal, sys
from mxtrt.engine.archive import write_archive
from mxtrt.engine.cache import Cache
folder, how, what = sys.argv[1:]
signal.signal(signal.SIGXFSZ, getattr(signal, how))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
if what == "put":
    Cache(folder).put("key", {}, {"plan": bytes(1_000_000)})
else:
    write_archive(folder + "/saved", {}, {"plan": bytes(1_000_000)})
"""


@pytest.mark.parametrize(
    ("how", "what", "code", "message"),
    [
        ("SIG_IGN", "put", 0, "not cached"),
        ("SIG_IGN", "save", 1, "ModelFileError: cannot write"),
        ("SIG_DFL", "put", -signal.SIGXFSZ, ""),
        ("SIG_DFL", "save", -signal.SIGXFSZ, ""),
    ],
)
def test_a_full_disk_or_a_kill_in_mid_write_loses_nothing(tmp_path, how, what, code, message):
    """Half-way through, the kernel either fails the write or kills the process outright."""
    Cache(tmp_path).put("key", {"n": 1}, BLOB)
    write_archive(tmp_path / "saved", {"n": 1}, BLOB)
    process = start_python(OUTGROW, tmp_path, how, what)
    assert message in process.communicate()[1]
    assert process.returncode == code
    assert Cache(tmp_path).get("key") == read_archive(tmp_path / "saved") == ({"n": 1}, BLOB)
    assert len(list(tmp_path.iterdir())) == (3 if code < 0 else 2)


SHARE = """
import sys
from mxtrt.engine.cache import Cache
cache, mine, hits = Cache(sys.argv[1], max_bytes=250_000), int(sys.argv[2]), 0
for turn in range(40):
    cache.put(str(turn % 3), {"by": mine}, {"plan": bytes([mine]) * 100_000})
    if entry := cache.get(str(turn % 3)):
        assert entry[1]["plan"] == bytes([entry[0]["by"]]) * 100_000
        hits += 1
print(hits)
"""


def test_processes_share_a_folder(tmp_path):
    for process in [start_python(SHARE, tmp_path, number) for number in range(3)]:
        hits, errors = process.communicate()
        assert errors == ""
        assert int(hits) > 0
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 250_000
