import random
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

from mxtrt.engine import onnx_file
from mxtrt.engine.onnx_file import build_engine, input_ranges, read_onnx
from mxtrt.engine.plans import load_plan, looks_like_plan
from mxtrt.errors import BuildError, InputError, ModelFileError, MxtrtError
from tests.engine.graphs import DYNAMIC, RELU, model, needs_rtx, noise
from tests.engine.test_mend import old_export

WEIGHTS = noise(64, 64)


def dense():
    return model("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=WEIGHTS)


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "模型 1" / "net.onnx"
    path.parent.mkdir()
    onnx.save(dense(), path, save_as_external_data=True, location="weights")
    return path


@needs_rtx
def test_every_kind_of_source_builds(external, tmp_path):
    for source in (external, str(external), dense(), dense().SerializeToString()):
        plan = build_engine(source, tmp_path / "plan").read_bytes()
        assert looks_like_plan(plan) and len(plan) > WEIGHTS.nbytes


@needs_rtx
def test_a_model_too_large_for_protobuf_goes_through_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "_MAX_INLINE_WEIGHT_BYTES", 1000)
    with onnx_file.serialized(dense()) as source:
        assert isinstance(source, Path) and source.stat().st_size < 1000
    assert not source.parent.exists()
    assert looks_like_plan(build_engine(dense(), tmp_path / "plan").read_bytes())


@pytest.mark.gpu
def test_the_plan_has_the_range_and_keeps_its_types(tmp_path):
    from mxtrt.runtime.devices import gpu_problem

    if problem := gpu_problem(0):
        pytest.skip(problem)
    proto = model("g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=WEIGHTS)
    path = build_engine(proto, tmp_path / "plan", shapes={"x": ((1, 2, 8), 64)}, precision="fp16")
    engine = load_plan(path.read_bytes())
    assert [tuple(s) for s in engine.get_tensor_profile_shape("x", 0)] == [
        (1, 64),
        (2, 64),
        (8, 64),
    ]
    assert [engine.get_tensor_dtype(name).name for name in "xy"] == ["FLOAT", "FLOAT"]


@needs_rtx
def test_a_failed_build_leaves_the_old_plan(tmp_path):
    (tmp_path / "plan").write_bytes(b"old")
    with pytest.raises(BuildError, match="Unheard"):
        build_engine(model("g (float[2] x) => (float[2] y) { y = Unheard(x) }"), tmp_path / "plan")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_external_data(external):
    (weights,) = read_onnx(external).graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(weights), WEIGHTS)
    with pytest.raises(ModelFileError, match="pass its path"):
        read_onnx(external.read_bytes())
    (external.parent / "weights").write_bytes(bytes(100))
    with pytest.raises(ModelFileError, match=r"external data of .*net\.onnx"):
        read_onnx(external)
    (external.parent / "weights").unlink()
    with pytest.raises(ModelFileError, match=r"external data of .*net\.onnx.*weights"):
        read_onnx(external)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "is an HTML page"),
        (b'{\n  "nodes": [', "is an MXNet symbol"),
        (b"ftrt" + bytes(60), "is a TensorRT plan"),
        (dense().SerializeToString()[:5000], "is cut short"),
        (model("g (float[2] x) => () { y = Relu(x) }").SerializeToString(), "has no outputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, data, cause):
    (tmp_path / "bad.onnx").write_bytes(data)
    with pytest.raises(ModelFileError, match=f"bad.onnx {cause}"):
        build_engine(tmp_path / "bad.onnx", tmp_path / "plan")


def test_bad_arguments(external, tmp_path):
    before = external.read_bytes()
    with pytest.raises(InputError, match="would overwrite"):
        build_engine(external, external)
    with pytest.raises(InputError, match="precision='int8'"):
        build_engine(external, tmp_path / "plan", precision="int8")
    with pytest.raises(InputError, match="a dict is not an ONNX model"):
        build_engine({}, tmp_path / "plan")
    with pytest.raises(ModelFileError, match="No such file"):
        build_engine(tmp_path / "absent.onnx", tmp_path / "plan")
    assert external.read_bytes() == before


def test_input_ranges():
    assert str(input_ranges(model(RELU), None)["x"]) == "2x3"
    ranges = input_ranges(model(DYNAMIC), {"x": ((1, 8), 3), "z": (2, 5)})
    assert {name: str(sizes) for name, sizes in ranges.items()} == {"x": "1:8x3", "z": "2x5"}
    with pytest.raises(InputError, match=r"no range: 'z'"):
        input_ranges(model(DYNAMIC), {"x": (1, 3)})
    with pytest.raises(InputError, match=r"names \['data'\].* are \['x'\]"):
        input_ranges(model(RELU), {"data": (2, 3)})


def test_damaged_files_give_an_error_or_a_model():
    whole, rng, refused = old_export(11).SerializeToString(), random.Random(0), 0
    for _ in range(1000):
        data = bytearray(whole)
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                input_ranges(read_onnx(bytes(data)), None)
        except MxtrtError:
            refused += 1
    assert 100 < refused < 1000
