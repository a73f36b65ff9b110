from pathlib import Path

import onnx
import pytest

from mxtrt.export.protos import tensor_type
from mxtrt.graph.core import call, variable
from mxtrt.tools.request import Request
from mxtrt.tools.triton import PLAN_PLATFORM, configuration
from tests.cli.checkpoints import WEIGHT, small, snapshot, write
from tests.support.paths import TINY_SYMBOL

EXPORT = "export --ctx cpu --triton repo --json"


def parsed(text):
    schema = pytest.importorskip("tritonclient.grpc.model_config_pb2")
    from google.protobuf import text_format

    return text_format.Parse(text, schema.ModelConfig())


def checked_config(name):
    """The configuration, which must describe the ONNX file beside it as Triton demands."""
    config = parsed(Path("repo", name, "config.pbtxt").read_text())
    graph = onnx.load(Path("repo", name, "1", "model.onnx")).graph
    assert (config.name, config.platform) == (name, "onnxruntime_onnx")
    assert config.HasField("dynamic_batching") == bool(config.max_batch_size)
    types = {1: "TYPE_FP32", 6: "TYPE_INT32", 10: "TYPE_FP16"}
    for entry, info in zip(
        [*config.input, *config.output], [*graph.input, *graph.output], strict=True
    ):
        element, dims = tensor_type(info)
        stated = entry.reshape.shape if entry.HasField("reshape") else entry.dims
        assert entry.dims and entry.name == info.name
        assert [-1] * bool(config.max_batch_size) + list(stated) == [size or -1 for size in dims]
        assert f"data_type: {types[element]}" in str(entry)
    return config


@pytest.mark.parametrize(
    ("shape", "batch"), [("1:8x4", 8), ("1:2:8x4", 8), ("1x4", 0), ("8x4", 0), ("2:8x4", 0)]
)
def test_batching_follows_the_range(cli, shape, batch):
    assert cli(EXPORT, small(), f"--shape data={shape}").json["max_batch_size"] == batch
    assert checked_config("net").max_batch_size == batch


def test_a_detector_with_free_image_sizes(cli):
    cli(EXPORT, TINY_SYMBOL, "--shape data=1:4x3x64:128x64:128")
    config = checked_config("tiny_yolo3")
    assert (config.max_batch_size, config.input[0].dims) == (4, [3, -1, -1])


def test_a_model_that_mixes_samples_is_not_batched(cli):
    symbol = write(call("softmax", "across", variable("data"), axis=0))
    assert "affect each other" in cli(EXPORT, symbol, "--shape data=1:8x4").json["batching"]
    assert checked_config("net").max_batch_size == 0


def test_odd_names_types_and_one_value_per_sample(cli):
    total = call("sum", 'a "b" \\ } 名', variable("data"), axis=1)
    symbol = write(total, call("Cast", "half", total, dtype="float16"))
    cli(EXPORT, symbol, "--shape data=1:8x4 --name", Path('my "模型"'))
    assert checked_config('my "模型"').output[0].name == 'a "b" \\ } 名_output'


def test_the_configuration_of_a_plan(cli):
    prepared = Request(small(__shape__=(2, 4))).complete()
    config = parsed(configuration(prepared, "net", PLAN_PLATFORM, 0))
    assert (config.platform, config.output[0].dims) == ("tensorrt_plan", [2, 3])


def test_new_weights_become_the_next_version(cli):
    cli(EXPORT, small(), "--shape data=1:8x4")
    before = snapshot("repo")
    assert cli(EXPORT, small(-WEIGHT), "--shape data=1:8x4").json["version"] == 2
    after = snapshot("repo")
    assert after.pop(Path("repo/net/2/model.onnx")) != before[Path("repo/net/1/model.onnx")]
    assert after == before


@pytest.mark.parametrize(
    "options",
    ["--shape data=1:4x4", "--shape data=1x5 --name b", "--shape data=1x4 --name ../out"],
)
def test_a_refusal_leaves_the_repository_as_it_was(cli, options):
    cli(EXPORT, small(), "--shape data=1:8x4")
    before = snapshot()
    cli(EXPORT, "net", options, status=1)
    assert snapshot() == before
    assert list(Path("repo").iterdir()) == [Path("repo/net")]
