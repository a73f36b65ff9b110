"""Saved models and the cache."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mxtrt
from mxtrt.engine.archive import read_archive, write_archive
from mxtrt.errors import InputError, ModelFileError
from tests.support import nets
from tests.support.nets import LIMITS, assert_close, expected, noise
from tests.support.paths import ROOT

X = noise(2, 3, 16, 16)
VERSION_1 = Path(__file__).with_name("version1.mxtrt")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_saved_model_gives_the_same_results(ctx, precision, tmp_path):
    x, path = nets.scenes(2, 96, 96), tmp_path / "my 模型.mxtrt"
    model = mxtrt.accelerate(nets.tiny_detector(), ctx=ctx, precision=precision, cache=False)
    before = model(x)
    model.save(path)
    loaded = mxtrt.load(path, ctx=ctx, cache=False)
    assert loaded.report.from_cache == (ctx != "cpu")
    assert_close(loaded(x), before, 0)
    assert loaded.report.precision == precision
    assert loaded.output_names == model.output_names


def test_options_are_saved(ctx, tmp_path):
    options = {"outputs": ["features_output"], "preprocess": mxtrt.Preprocess.imagenet()}
    model = mxtrt.accelerate(
        nets.small_cnn(), ctx=ctx, shapes={"data": ((1, 2), 8, 8, 3)}, **options
    )
    model.save(tmp_path / "model")
    loaded = mxtrt.load(tmp_path / "model", ctx=ctx)
    image = np.arange(192, dtype="uint8").reshape(1, 8, 8, 3)
    assert_close([loaded(image)], [model(image)], LIMITS[ctx, "fp32"])
    with pytest.raises(InputError, match="1:2x8x8x3"):
        loaded(np.zeros((3, 8, 8, 3), "uint8"))


@pytest.mark.filterwarnings("ignore::mxtrt.MxtrtWarning")
def test_a_model_pickles():
    model = mxtrt.accelerate(nets.small_cnn())
    assert_close(pickle.loads(pickle.dumps(model))(X), model(X), 0)


@pytest.mark.filterwarnings("ignore:.*rebuilding from its graph")
def test_a_file_of_version_1_opens(ctx):
    """It holds `small_cnn()` for batches of 1 to 4, with an engine from TensorRT-RTX 1.7."""
    model = mxtrt.load(VERSION_1, ctx=ctx)
    assert model.output_names == ["fc_output", "features_output"]
    assert_close(model(X), expected(nets.small_cnn(), data=X), LIMITS[ctx, "fp32"])


@pytest.mark.gpu
def test_engines_from_another_tensorrt_are_rebuilt(tmp_path):
    manifest, blobs = read_archive(VERSION_1)
    write_archive(
        tmp_path / "old", {**manifest, "engine_kind": "TensorRT 8.6.1 on Tesla T4"}, blobs
    )
    with pytest.warns(
        mxtrt.MxtrtWarning, match=r"TensorRT 8.6.1 on Tesla T4.*this is TensorRT.*rebuilding"
    ):
        model = mxtrt.load(tmp_path / "old")
    assert_close(model(X), expected(nets.small_cnn(), data=X), 2e-3)


@pytest.mark.gpu
def test_an_engine_that_does_not_load_is_rebuilt(tmp_path):
    mxtrt.accelerate(nets.small_cnn(), shapes={"data": X.shape}).save(tmp_path / "model")
    manifest, blobs = read_archive(tmp_path / "model")
    write_archive(tmp_path / "model", manifest, {**blobs, "build0/segment0": b"no plan"})
    with pytest.warns(mxtrt.MxtrtWarning, match="rebuilding from the graph"):
        model = mxtrt.load(tmp_path / "model", cache=False)
    assert_close(model(X), expected(nets.small_cnn(), data=X), 2e-3)


def test_loading_imports_no_mxnet():
    code = (
        "import sys, mxtrt; mxtrt.load(sys.argv[1], ctx='cpu'); assert 'mxnet' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code, VERSION_1], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:1000], lambda data: data[:900] + b"?" + data[901:], lambda data: b""],
    ids=["cut", "changed", "empty"],
)
def test_a_damaged_file_is_named(damage, tmp_path):
    (tmp_path / "bad.mxtrt").write_bytes(damage(VERSION_1.read_bytes()))
    with pytest.raises(ModelFileError, match=r"bad\.mxtrt"):
        mxtrt.load(tmp_path / "bad.mxtrt", ctx="cpu")


def test_an_archive_of_something_else_is_refused(tmp_path):
    write_archive(tmp_path / "other", {"signature": 5}, {})
    with pytest.raises(ModelFileError, match=r"model\.save"):
        mxtrt.load(tmp_path / "other", ctx="cpu")


def test_a_warm_cache_never_serves_another_model(ctx, tmp_path):
    def run(seed, x, precision="fp32"):
        graph = nets.small_cnn(seed)
        model = mxtrt.accelerate(graph, ctx=ctx, cache=tmp_path, precision=precision)
        assert_close(model(x), expected(graph, data=x), LIMITS[ctx, precision])
        return model.report

    first = run(0, X)
    assert not any(r.from_cache for r in (first, run(1, X), run(0, X[:1]), run(0, X, "fp16")))
    again = run(0, -X)
    assert again.error == first.error  # it was not verified a second time
    assert again.from_cache == (ctx != "cpu")


def test_the_cache_does_not_outlive_the_code(tmp_path, monkeypatch):
    mxtrt.accelerate(nets.small_cnn(), ctx="cpu", cache=tmp_path)(X)
    before = set(tmp_path.iterdir())
    monkeypatch.setattr("mxtrt.dispatch.factory.revision", lambda: "0.1.0+00000000")
    mxtrt.accelerate(nets.small_cnn(), ctx="cpu", cache=tmp_path)(X)
    assert len(set(tmp_path.iterdir()) - before) == len(before) > 0


def test_a_damaged_or_unwritable_cache_stops_nothing(ctx, tmp_path):
    wanted = mxtrt.accelerate(nets.small_cnn(), ctx=ctx, cache=tmp_path)(X)
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert_close(mxtrt.accelerate(nets.small_cnn(), ctx=ctx, cache=tmp_path)(X), wanted, 0)
    assert_close(mxtrt.accelerate(nets.small_cnn(), ctx=ctx, cache=entry / "in")(X), wanted, 0)
