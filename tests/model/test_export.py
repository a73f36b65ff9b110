"""ONNX files and engines, with no GPU."""

import importlib.util

import numpy as np
import onnx
import pytest

import mxtrt
from mxtrt.compiler import assemble, convert, plan_builder
from mxtrt.engine.cache import Cache
from mxtrt.engine.plans import plan_header
from mxtrt.errors import InputError, MxtrtWarning
from mxtrt.export import serialize
from mxtrt.graph.core import variable
from mxtrt.graph.symbol_json import parse_symbol
from mxtrt.ort import cpu_session
from mxtrt.runtime.nvrtc import cubin
from mxtrt.shapes import parse_shapes
from tests.ops.test_table import every_case
from tests.support import nets
from tests.support.gluoncv import seeded_block, seeded_model
from tests.support.nets import assert_close, assert_same_detections, expected, noise

needs_rtx = pytest.mark.skipif(
    not importlib.util.find_spec("tensorrt_rtx"), reason="only TensorRT-RTX builds with no GPU"
)


def run(path, x):
    return cpu_session(str(path)).run(None, {"data": x})


def segments_built(graph, shapes, precision="fp32", products="TF32"):
    converted = convert(graph, parse_shapes(shapes)).in_precision(precision)
    segments = assemble(converted, plan_builder(products=products)).segments
    assert all(plan_header(s.payload) for s in segments if s.kind == "engine")
    return [segment.kind for segment in segments]


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 2e-2)])
def test_a_detector_exports_in_standard_operators_for_any_size(precision, limit, tmp_path):
    graph, shapes = nets.tiny_detector(), {"data": ((1, 4), 3, (64, 96, 320), (64, 96, 320))}
    path = mxtrt.export_onnx(graph, None, tmp_path / "m.onnx", shapes=shapes, precision=precision)
    onnx.checker.check_model(path, full_check=True)
    assert [(opset.domain, opset.version) for opset in onnx.load(path).opset_import] == [("", 17)]
    for x in nets.scenes(1, 96, 96), nets.scenes(3, 130, 171):
        assert_same_detections(run(path, x), expected(graph, data=x), limit)
        assert_close(mxtrt.load(path, ctx="cpu")(x), run(path, x), 0)


@pytest.mark.parametrize("opset", [11, 13])
def test_old_opsets(opset, tmp_path):
    graph, x = nets.tiny_detector(), nets.scenes(1, 96, 96)
    path = mxtrt.export_onnx(graph, path=tmp_path / "m.onnx", shapes={"data": x.shape}, opset=opset)
    assert onnx.load(path).opset_import[0].version == opset
    assert_same_detections(run(path, x), expected(graph, data=x), 1e-4)


def test_outputs_keep_their_order_and_types_when_names_repeat(tmp_path):
    net = nets.Net()
    outputs = [net("Cast", variable("data"), dtype=t, name="same") for t in ("float16", "int32")]
    path = mxtrt.export_onnx(net.graph(*outputs), tmp_path / "m.onnx", shapes={"data": (3,)})
    results = run(path, np.array([0.5, 1.5, -2], "f"))
    assert [(x.dtype.name, x.tolist()) for x in results] == [
        ("float16", [0.5, 1.5, -2]),
        ("int32", [0, 1, -2]),
    ]


def test_weights_past_the_limit_go_to_a_file_of_their_own(tmp_path):
    graph, x = nets.small_cnn(), noise(1, 3, 8, 8)
    network = convert(graph, parse_shapes({"data": x.shape})).network
    serialize.write(network, tmp_path / "m.onnx", limit=5000)
    assert (tmp_path / "m.onnx").stat().st_size < 5000 < (tmp_path / "m.onnx.data").stat().st_size
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert_close(run(tmp_path / "m.onnx", x), expected(graph, data=x), 1e-5)


def test_export_needs_shapes_and_loses_nothing(tmp_path):
    (tmp_path / "m.onnx").write_text("precious")
    with pytest.raises(InputError, match="shapes="):
        mxtrt.export_onnx(nets.small_cnn(), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_text() == "precious"


def test_resnet50_agrees_with_mxnet():
    x, block = noise(2, 3, 64, 64), seeded_block("resnet50_v1b", {"data": (2, 3, 64, 64)})
    import mxnet as mx

    assert_close([mxtrt.accelerate(block, ctx="cpu")(x)], [block(mx.nd.array(x)).asnumpy()], 1e-4)


def test_yolov3_gives_mxnets_detections():
    from models.seeded_weights import sample_inputs

    shapes = {"data": (1, 3, 128, 128)}
    text, weights = seeded_model("yolo3_darknet53_coco", shapes)
    graph, x = parse_symbol(text, "YOLOv3").with_params(weights), sample_inputs(shapes)["data"]
    outputs = mxtrt.accelerate(graph, ctx="cpu", verify=False, cache=False)(x)
    assert_same_detections(outputs, expected(graph, data=x), 1e-4)


@needs_rtx
@pytest.mark.parametrize(
    ("name", "side", "kinds"),
    [
        ("resnet50_v1b", 224, ["engine"]),
        ("yolo3_darknet53_coco", 416, ["engine", "select", "engine", "suppress", "engine"]),
    ],
)
def test_gluoncv_models_build(name, side, kinds):
    small = {"resnet50_v1b": (2, 3, 64, 64), "yolo3_darknet53_coco": (1, 3, 128, 128)}
    text, weights = seeded_model(name, {"data": small[name]})
    graph = parse_symbol(text, name).with_params(weights)
    assert segments_built(graph, {"data": (1, 3, side, side)}, "fp16") == kinds


@needs_rtx
@pytest.mark.parametrize(
    ("precision", "products"),
    [("fp32", "TF32"), ("fp32", "bf16x3"), ("fp32", "exact"), ("fp16", "TF32")],
)
def test_checkpoints_build_for_ranges(precision, products):
    shapes = {"data": ((1, 4), 3, (160, 512), (160, 512))}
    assert len(segments_built(nets.tiny_detector(), shapes, precision, products)) == 5
    assert segments_built(nets.retinaface(), shapes, precision, products) == ["engine"]


@needs_rtx
@every_case
def test_every_operator_builds(case):
    assert "engine" in segments_built(case.graph, case.ranges())


@pytest.mark.parametrize("name", ["ferry", "select", "suppress"])
@pytest.mark.parametrize("capability", [(7, 5), (9, 0), (12, 0)])
def test_kernels_compile(name, capability):
    pytest.importorskip("cuda.core")
    assert cubin(name, capability, Cache(None)).startswith(b"\x7fELF")


def test_a_model_too_large_to_run_still_exports_in_fp16(tmp_path, monkeypatch):
    graph, x = nets.small_cnn(), nets.noise(1, 3, 16, 16)
    with monkeypatch.context() as patch, pytest.warns(MxtrtWarning, match="fp16 overflow"):
        patch.setattr(serialize, "PROTOBUF_LIMIT", 5000)
        path = mxtrt.export_onnx(
            graph, path=tmp_path / "m.onnx", shapes={"data": x.shape}, precision="fp16"
        )
    nets.assert_close(run(path, x), expected(graph, data=x), 2e-2)
