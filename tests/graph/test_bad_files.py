"""A bad file gets an error that names it and the cause. Fuzzing finds nothing else."""

import contextlib
import gzip
import io
import json
import os
import random
import struct
import zipfile

import numpy as np
import pytest

from mxtrt.errors import ModelFileError, MxtrtError
from mxtrt.graph import files, symbol_json
from mxtrt.graph.params import dump_params, parse_params
from mxtrt.graph.sources import read_source
from mxtrt.graph.symbol_json import dump_symbol, parse_symbol
from mxtrt.native.repair import rewrite_for_tensorrt
from tests.graph.test_params import npz, one_array
from tests.native.graphs import random_graph
from tests.support.paths import TINY_PARAMS, TINY_SYMBOL

ROUNDS = 4000
MIX_UPS = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML page": b"\n\n<!DOCTYPE html>\n<html><body>Sign in</body></html>",
    "gzip": gzip.compress(b"anything"),
}
DENSE, CPU_FLOAT = struct.pack("<Ii", 0xF993FAC9, 0), struct.pack("<3i", 1, 0, 0)
# One row of one float, in a dense shape of four terabytes.
HUGE_SPARSE = struct.pack(
    "<Ii i2q i2q 3i iiq f q", 0xF993FAC9, 1, 2, 1, 1, 2, 10**12, 1, 1, 0, 0, 6, 1, 1, 1.0, 0
)


def huge_npy():
    header, archive = io.BytesIO(), io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("w.npy", header.getvalue())
    return archive.getvalue()


def symbol(*nodes, heads=((0, 0),)):
    records = [{"op": op, "name": name, "inputs": inputs} for op, name, inputs in nodes]
    return json.dumps({"nodes": records, "heads": heads}).encode()


def refusal(tmp_path, content, role):
    path = tmp_path / "bad file"
    path.write_bytes(content)
    with pytest.raises(ModelFileError) as caught:
        read_source(*{"symbol": [path], "params": [TINY_SYMBOL, path]}[role])
    assert str(path) in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("role", ["symbol", "params"])
@pytest.mark.parametrize("cause", MIX_UPS)
def test_common_mix_ups(tmp_path, role, cause):
    assert cause in refusal(tmp_path, MIX_UPS[cause], role)


BAD_SYMBOLS = {
    "holds weights, not a symbol": TINY_PARAMS.read_bytes(),
    "cut short": TINY_SYMBOL.read_bytes()[:5000],
    "nested too deeply": b"[" * 1_000_000,
    'no "nodes" list': b'{"architectures": []}',
    "no outputs": symbol(("null", "x", []), heads=[]),
    "'a' depends on its own output": symbol(("relu", "a", [[1, 0]]), ("relu", "b", [[0, 0]])),
    "node 'a' points to no node": symbol(("relu", "a", [[7, 0]])),
    "points to no node": symbol(("null", "x", []), heads=[[-1, 0]]),
    "has no output 1": symbol(("null", "x", []), heads=[[0, 1]]),
    "control character": symbol(("null", "x\0", [])),
}
BAD_PARAMS = {
    "holds a symbol, not weights": TINY_SYMBOL.read_bytes(),
    "cut short": TINY_PARAMS.read_bytes()[:-1],
    "not an MXNet weights file": b"\x80\x04\x95 a pickle",
    "1,000,000,000,000 arrays": struct.pack("<3Q", 0x112, 0, 10**12),
    "4,000,000,000,000 bytes": one_array(DENSE + struct.pack("<iq", 1, 10**12) + CPU_FLOAT),
    "2,000,000,000 dimensions": one_array(DENSE + struct.pack("<i", 2 * 10**9)),
    "would grow by more than": one_array(HUGE_SPARSE),
    "(1000000000000,)": huge_npy(),
    "no names": dump_params({"w": np.ones(1)})[:-17] + bytes(8),
}


@pytest.mark.parametrize("cause", BAD_SYMBOLS)
def test_bad_symbols(tmp_path, cause):
    assert cause in refusal(tmp_path, BAD_SYMBOLS[cause], "symbol")


@pytest.mark.parametrize("cause", BAD_PARAMS)
def test_bad_weights(tmp_path, cause):
    assert cause in refusal(tmp_path, BAD_PARAMS[cause], "params")


@pytest.mark.parametrize(
    ("start", "role", "cause"),
    [
        (b"{", "symbol", "the limit is"),
        (dump_params({}), "symbol", "holds weights"),
        (dump_params({}), "params", "the limit is"),
        (b"junk", "params", "not an MXNet weights file"),
    ],
)
def test_a_huge_file_is_refused_unread(tmp_path, start, role, cause):
    path = tmp_path / "huge"
    path.write_bytes(start)
    os.truncate(path, files.MAX_PARAMS_BYTES + 1)
    with pytest.raises(ModelFileError, match=cause):
        read_source(*{"symbol": [path], "params": [TINY_SYMBOL, path]}[role])
    path.unlink()


def test_too_many_nodes():
    text = json.dumps({"nodes": [0] * (symbol_json.MAX_NODES + 1)})
    with pytest.raises(ModelFileError, match="500,001 nodes, and the limit is 500,000"):
        parse_symbol(text, "many")


@pytest.mark.parametrize("name", ["absent", "x" * 5000, "nul\0", ".", "pipe"])
def test_paths_that_are_not_files(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    for arguments in ([tmp_path / name], [TINY_SYMBOL, tmp_path / name]):
        with pytest.raises(ModelFileError, match=r"Cannot read|not a regular file"):
            read_source(*arguments)


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        patch = rng.choice(
            [rng.randbytes(1), bytes([rng.randrange(4)]), b"\xff" * 4, b"", bytes(8)]
        )
        data[at : at + rng.choice([len(patch), len(patch), 1, 10_000])] = patch
    return bytes(data)


def test_fuzzed_weights():
    plain = {"arg:a": np.ones((2, 3), "f4"), "b": np.ones(3, "i1"), "c": np.array(1.0)}
    csr = struct.pack(
        "<Ii iq i2q 3i iiq iiq f 3q q",
        *(0xF993FAC9, 2, 1, 1, 2, 2, 2, 1, 0, 0, 6, 1, 3, 6, 1, 1, 2.0, 0, 1, 1, 1),
    )
    samples = [dump_params(plain), npz(**plain), one_array(csr), one_array(HUGE_SPARSE), huge_npy()]
    assert parse_params(samples[2], "csr")["w"].tolist() == [[0, 2], [0, 0]]
    rng, read = random.Random(0), 0
    for _ in range(ROUNDS):
        with contextlib.suppress(ModelFileError):
            params = parse_params(damaged(rng.choice(samples), rng), "fuzz")
            assert all(isinstance(array, np.ndarray) for array in params.values())
            read += 1
    assert 0 < read < ROUNDS


def test_fuzzed_symbols():
    graph = random_graph(3, size=20)
    text = dump_symbol(graph)
    junk = [None, True, -1, 1, 2, 10**30, 0.5, "", "x", "\ud800", "(1,", [], {}, [[]], [[0, 0]]]
    junk += ["null", "BatchNorm", "SliceChannel", "LeakyReLU", "Pooling", {"num_outputs": "9e99"}]
    rng, read = random.Random(0), 0
    for _ in range(ROUNDS // 4):
        parent = document = json.loads(text)
        key = rng.choice(["nodes", "nodes", "nodes", "heads", "attrs"])
        while isinstance(parent[key], (list, dict)) and parent[key] and rng.random() < 0.85:
            parent = parent[key]
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        parent[key] = rng.choice(junk)
        for data in (json.dumps(document), damaged(text.encode(), rng)):
            with contextlib.suppress(MxtrtError):
                fuzzed = parse_symbol(data, "fuzz").with_params(graph.params)
                assert len(parse_symbol(dump_symbol(fuzzed), "dump").nodes) == len(fuzzed.nodes)
                rewrite_for_tensorrt(fuzzed)
                read += 1
    assert 0 < read < ROUNDS // 2
