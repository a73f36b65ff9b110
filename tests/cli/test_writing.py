"""export, build and repair."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import mxtrt
from mxtrt.engine.library import describe
from mxtrt.engine.plans import plan_header
from mxtrt.graph.sources import read_source
from mxtrt.native.repair import survives
from mxtrt.ort import cpu_session
from tests.cli.checkpoints import rows, small, small_result, snapshot
from tests.support.paths import TINY_SYMBOL


@pytest.fixture
def tensorrt():
    try:
        return describe()
    except mxtrt.MxtrtError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("opset", [17, 13, 11])
def test_export(cli, opset):
    written = cli("export", small(), f"--shape data=1:8x4 --opset {opset} -o a/b.onnx --json").json
    assert (written["path"], written["size"]) == ("a/b.onnx", Path("a/b.onnx").stat().st_size)
    assert onnx.load("a/b.onnx").opset_import[0].version == opset
    (actual,) = cpu_session("a/b.onnx").run(None, {"data": rows(5)})
    np.testing.assert_allclose(actual, small_result(rows(5)), atol=1e-6)


def test_a_saved_model_keeps_its_shapes_and_precision(cli):
    cli("build", small(), "--shape data=1:8x4 --precision fp16 --ctx cpu -o net.mxtrt")
    assert cli("inspect net.mxtrt --json").json["inputs"][0]["shape"] == "1:8x4"
    assert cli("export net.mxtrt -o net.onnx --json").json["precision"] == "fp16"
    cli("build net.mxtrt --shape data=9x4 --precision fp32 --ctx cpu -o nine.mxtrt")
    actual = mxtrt.load("nine.mxtrt", ctx="cpu")(rows(9))
    np.testing.assert_allclose(actual, small_result(rows(9)), atol=1e-6)


def test_build_saves_real_engines(cli, tensorrt):
    cli("build", TINY_SYMBOL, "--shape data=1x3x64x64 -o tiny.mxtrt")
    assert f"1 build for {tensorrt}" in cli("inspect tiny.mxtrt").out
    assert mxtrt.load("tiny.mxtrt", ctx="cpu").report.shapes == {"data": "1x3x64x64"}


@pytest.mark.parametrize("model", ["net-symbol.json", "net.onnx", "net.mxtrt"])
def test_build_writes_a_plain_plan(cli, tensorrt, model):
    cli("export", small(), "--shape data=1:8x4 -o net.onnx")
    cli("build net --shape data=1x4 --ctx cpu -o net.mxtrt")
    cli("build", model, "--shape data=1:2:8x4 --precision fp16 --workspace 0.5GiB -o net.engine")
    plan = Path("net.engine").read_bytes()
    assert plan_header(plan).size == len(plan)
    assert plan_header(plan).flavour in cli("inspect net.engine").out


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["net.engine", "net.mxtrt"])
def test_what_is_built_runs_on_the_gpu(cli, name):
    cli("build", small(), f"--shape data=1:8x4 --ctx cuda:0 -o {name}")
    actual = mxtrt.load(name, ctx="cuda:0")(rows(5))
    np.testing.assert_allclose(actual, small_result(rows(5)), atol=5e-3)
    assert cli("bench", name, "--calls 20 --json").json["report"]["backend"] == "tensorrt"
    assert cli("compare net --shape data=8x4 --ctx cuda:0 --json").json["agrees"]


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("export net --shape data=1x5 -o old", "wrong shape"),
        ("export net --shape image=1x4 -o old", "'data'"),
        ("export net.onnx -o old", "no MXNet graph"),
        ("build net.onnx -o old.mxtrt", "no MXNet graph"),
        ("build net.onnx net-0000.params -o old", "holds its weights"),
        ("build net.onnx --outputs fc_output -o old", "fixes its outputs"),
        ("build net --shape data=1x4 --ctx cpu -o old", "only on a GPU"),
        ("build net --shape data=1x4 --ctx cuda:99 -o old", "GPU 99"),
    ],
)
def test_a_failure_leaves_the_old_file(cli, line, hint):
    cli("export", small(), "--shape data=1x4 -o net.onnx")
    Path("old").write_text("kept")
    before = snapshot()
    assert hint in cli(line, status=1).err
    assert snapshot() == before


def test_repair(cli):
    found = cli("repair", TINY_SYMBOL, "-o out/fixed --json").json
    assert found["files"] == ["out/fixed-symbol.json", "out/fixed-0000.params"]
    assert found["changes"] and found["subgraphs"] <= 12 and found["layers_inside"] == 75
    assert survives(read_source("out/fixed").graph)
    assert not survives(read_source(TINY_SYMBOL).graph)
    assert "none" in cli("repair", small(), "-o copy").out


def test_repair_of_a_symbol_alone_into_a_folder(cli):
    Path("alone-symbol.json").write_bytes(TINY_SYMBOL.read_bytes())
    Path("out").mkdir()
    result = cli("repair alone -o out --json")
    assert result.json["files"] == ["out/alone-symbol.json", "out/alone-0000.params"]
    assert "only the new ones" in result.err


def test_mxnet_loads_a_repaired_checkpoint(cli):
    mx = pytest.importorskip("mxnet")
    from models.shapes import draw_scene, to_batch

    def scores(prefix):
        block = mx.gluon.SymbolBlock.imports(
            f"{prefix}-symbol.json", "data", f"{prefix}-0000.params"
        )
        return block(mx.nd.array(to_batch([draw_scene(0, 64, 64)[0]])))[1].asnumpy()

    cli("repair", TINY_SYMBOL, "-o fixed")
    np.testing.assert_allclose(
        scores("fixed"), scores(TINY_SYMBOL.parent / "tiny_yolo3"), atol=1e-4
    )
