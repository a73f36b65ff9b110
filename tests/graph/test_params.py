import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from mxtrt.errors import ModelFileError
from mxtrt.graph.attrs import DTYPES
from mxtrt.graph.params import dump_params, load_params, parse_params, prefixed_params
from mxtrt.graph.sources import read_source
from tests.support.paths import TINY_PARAMS, TINY_SYMBOL, shared

STORED = [[0, 2], [0, 0]]


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape)
        assert actual[name].tobytes() == array.tobytes()


def one_array(record):
    return struct.pack("<3Q", 0x112, 0, 1) + record + struct.pack("<2Q", 1, 1) + b"w"


def npz(**members):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **members)
    return buffer.getvalue()


@pytest.mark.parametrize("release", ["0.11.0", "1.3.1", "1.9.1", "2.0.0beta1"])
def test_each_releases_file(release):
    params = load_params(shared(f"formats/{release}.params"))
    assert [params["arg:a"].dtype, params["aux:h"].dtype] == [np.float32, np.float16]
    assert len(params) == (4 if release.startswith("1") else 2)
    assert all(array.tolist() == STORED for array in params.values())


@pytest.mark.parametrize("release", ["1.9.1", "2.0.0beta1"])
def test_numpy_mode_files(release):
    params = load_params(shared(f"formats/{release}-np.params"))
    assert_same(params, {"arg:s": np.array(3, "f4"), "b": np.array([True])})


@pytest.mark.parametrize("file", ["mtcnn_det1/det1-0001", "retinaface_mnet25/mnet.25-0000"])
def test_checkpoints_read_as_in_mxnet(file):
    mx = pytest.importorskip("mxnet")
    path = shared(f"checkpoints/{file}.params")
    assert_same(load_params(path), {k: v.asnumpy() for k, v in mx.nd.load(str(path)).items()})


def test_the_oldest_form():
    record = struct.pack("<3I3i2f", 2, 1, 2, 1, 0, 0, 1.5, -2)
    assert parse_params(one_array(record), "old")["w"].tolist() == [[1.5, -2]]


def test_bfloat16_becomes_float32():
    record = struct.pack("<I2iq3i2H", 0xF993FAC9, 0, 1, 2, 1, 0, 12, 0x3FC0, 0xC000)
    assert_same(parse_params(one_array(record), "bf16"), {"w": np.array([1.5, -2], "f4")})


@pytest.mark.parametrize("storage", ["csr", "row_sparse"])
@pytest.mark.parametrize("density", [0, 0.3])
def test_sparse_arrays_saved_by_mxnet(tmp_path, storage, density):
    mx = pytest.importorskip("mxnet")
    rng = np.random.default_rng(0)
    dense = (rng.random((9, 4)) * (rng.random((9, 4)) < density)).astype("f4")
    saved = {"w": mx.nd.array(dense).tostype(storage), "next": mx.nd.ones(2)}
    mx.nd.save(str(tmp_path / "f"), saved)
    assert_same(load_params(tmp_path / "f"), {"w": dense, "next": np.ones(2, "f4")})


def test_sparse_arrays_in_an_npz():
    shape, values = np.array([2, 2]), np.array([2], "f4")
    members = {
        **{"c/format": np.array(b"csr"), "c/shape": shape, "c/data": values},
        **{"c/indptr": np.array([0, 1, 1]), "c/indices": np.array([1])},
        **{"r/format": np.array(b"row_sparse"), "r/shape": shape},
        **{"r/data": np.array([[0, 2]], "f4"), "r/indices": np.array([0])},
    }
    params = parse_params(npz(**members), "npz")
    assert {name: array.tolist() for name, array in params.items()} == {"c": STORED, "r": STORED}


@pytest.mark.parametrize("array", [np.array([{}], object), np.array(["text"]), np.ones(1, "c8")])
def test_an_npz_of_other_things_is_refused(array):
    with pytest.raises(ModelFileError, match="is not a usable weights file"):
        parse_params(npz(w=array), "npz")


@given(
    st.dictionaries(
        st.text(),
        arrays.arrays(st.sampled_from(DTYPES), arrays.array_shapes(min_dims=0, min_side=0)),
        max_size=4,
    )
)
def test_a_dump_reads_back_the_same(params):
    params = {name: array.T for name, array in params.items()}
    again = parse_params(dump_params(params), "dump")
    assert_same(again, params)
    assert all(array.flags.aligned for array in again.values())


def test_a_dump_is_what_mxnet_writes(tmp_path):
    mx = pytest.importorskip("mxnet")
    params = {f"arg:{dtype}": np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES[:7]}
    mx.nd.save(str(tmp_path / "f"), {k: mx.nd.array(v, dtype=v.dtype) for k, v in params.items()})
    assert dump_params(params) == (tmp_path / "f").read_bytes()


def test_arrays_are_views_of_the_buffer():
    buffer = TINY_PARAMS.read_bytes()
    whole = np.frombuffer(buffer, np.uint8)
    assert all(np.shares_memory(array, whole) for array in parse_params(buffer, "tiny").values())


def test_prefixes_are_those_that_mxnet_saved():
    assert set(prefixed_params(read_source(TINY_SYMBOL).graph)) == set(load_params(TINY_PARAMS))
