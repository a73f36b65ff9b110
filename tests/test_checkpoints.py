"""Public checkpoints convert as they are and agree with MXNet, on trained or seeded weights."""

import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.agreement import TOLERANCE, build, engine_count, error_against_mxnet
from models.seeded_weights import sample_inputs
from mxtrt.compiler import assemble, convert
from mxtrt.errors import UnsupportedGraphError
from mxtrt.graph.execute import mxnet_version
from mxtrt.graph.outputs import select_outputs
from mxtrt.graph.sources import read_source
from mxtrt.graph.symbol_json import dump_symbol
from mxtrt.ops.inputs import required_inputs
from mxtrt.runtime.cpu import CpuRunner
from mxtrt.shapes import parse_shapes
from tests.engine.graphs import needs_rtx
from tests.ops.harness import assert_same
from tests.support.gluoncv import seeded_inputs, seeded_symbol
from tests.support.paths import shared

# The input's shape, and the range of its values.
TRAINED = {
    "retinaface_mnet25": ((1, 3, 150, 210), (0, 255)),
    "insightface_genderage": ((2, 3, 112, 112), (0, 255)),
    "mtcnn_det1": ((1, 3, 61, 83), (-1, 1)),
    "mtcnn_det2": ((3, 3, 24, 24), (-1, 1)),
    "gluon_cifar_resnet20_v2": ((2, 3, 32, 32), (-2, 2)),
    "sr_carn_mobile_2x": ((1, 3, 24, 32), (0, 1)),
}
SEEDED = {
    "retinaface_r50": {"data": (1, 3, 96, 128)},
    "arcface_r100": {"data": (1, 3, 112, 112)},
    "mobilefacedet_yolo3": {"data": (1, 256, 256, 3)},
    "gluonnlp_bert_qa": {"data0": (1, 384), "data1": (1, 384), "data2": (1,)},
    "lstm_ptb": {"data": (60, 1), "softmax_label": (60, 1)},
    "caffenet": {"data": (1, 3, 227, 227)},
    "sagemaker_ssd_resnet50": {"data": (1, 3, 160, 160), "label": (1, 8, 5)},
    "ssd300_vgg16_v093": {"data": (1, 3, 300, 300), "label": (1, 8, 5)},
    "faster_rcnn_face_r50": {"data": (1, 3, 160, 192), "im_info": (1, 3)},
}
PREDICTIONS = {
    "sagemaker_ssd_resnet50": ["det_out_output"],
    "ssd300_vgg16_v093": ["cls_prob_output", "multibox_loc_pred_output", "multibox_anchors_output"],
}
FACES = "faster_rcnn_face_r50"
PROPOSAL = {"scales": "(4, 8, 16, 32)", "ratios": "(0.5, 1, 2)", "rpn_post_nms_top_n": "8"}


def manifest():
    return json.loads(shared("checkpoints/manifest.json").read_text())


def read(name):
    return read_source(*(shared(f"checkpoints/{file}") for file in manifest()[name]["files"])).graph


def modern(graph):
    """`graph` in operators that MXNet 1.x has built in."""

    def visit(_, node):
        if node.op == "Custom":
            return replace(node, op="_contrib_Proposal", attrs=PROPOSAL)
        return replace(node, op=f"_contrib_{node.op}") if node.op.startswith("MultiBox") else node

    return graph.rebuild(visit)


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    """A function from a checkpoint's name to its graph for inference, and inputs that suit it."""
    folder = tmp_path_factory.mktemp("symbols")

    def load(name):
        graph = read(name)
        if name in TRAINED:
            shape, limits = TRAINED[name]
            return graph, sample_inputs({"data": shape}, 0, {"data": limits})
        pytest.importorskip("mxnet")
        path = folder / f"{name}.json"
        path.write_text(dump_symbol(replace(modern(graph), mxnet_version=mxnet_version())))
        graph = graph.with_params(seeded_symbol(path, SEEDED[name])[1])
        if name in PREDICTIONS:
            graph = select_outputs(graph, PREDICTIONS[name])
        inputs = {**seeded_inputs(path, SEEDED[name], 1), "im_info": np.float32([[160, 192, 1]])}
        return graph, {key: inputs[key] for key in required_inputs(graph)}

    return load


def shapes_of(inputs):
    return parse_shapes({name: array.shape for name, array in inputs.items()})


def test_every_checkpoint_is_listed():
    assert {*TRAINED, *SEEDED} == set(manifest())


@pytest.mark.parametrize("name", [*TRAINED, *SEEDED])
def test_agrees_with_mxnet(name, load):
    pytest.importorskip("mxnet")
    graph, inputs = load(name)
    assert not any("label" in key for key in inputs)
    ours = modern(graph) if name == FACES else graph
    assert error_against_mxnet(ours, inputs, reference=modern(graph)) <= TOLERANCE


@needs_rtx
@pytest.mark.parametrize("name", [*TRAINED, *SEEDED])
def test_builds(name, load):
    graph, inputs = load(name)
    assert engine_count(build(modern(graph) if name == FACES else graph, shapes_of(inputs))) >= 1


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_training_graph_says_to_choose_outputs(name, load):
    graph = read(name).with_params(load(name)[0].params)
    with pytest.raises(UnsupportedGraphError, match=r"multibox_target .* outputs="):
        convert(graph, parse_shapes(SEEDED[name]))


@pytest.mark.parametrize("fallback", [False, True])
def test_an_unregistered_python_operator_is_named(fallback, load):
    graph, inputs = load(FACES)
    with pytest.raises(UnsupportedGraphError, match=r"rpn_rois +Custom\(op_type='proposal'\)"):
        convert(graph, shapes_of(inputs), fallback=fallback)


def test_a_registered_python_operator_runs_in_mxnet(load):
    graph, inputs = load(FACES)
    mx = pytest.importorskip("mxnet")

    class Propose(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], mx.nd.contrib.Proposal(*in_data, **PROPOSAL))

    # Under a name of its own, since a registration lasts as long as the process.
    @mx.operator.register("face_proposal")
    class ProposeProp(mx.operator.CustomOpProp):
        def __init__(self, **_):
            super().__init__(need_top_grad=False)

        def list_arguments(self):
            return ["cls_prob", "bbox_pred", "im_info"]

        def infer_shape(self, in_shape):
            return in_shape, [(8, 5)], []

        def create_operator(self, ctx, shapes, dtypes):
            return Propose()

    def rename(_, node):
        attrs = {**node.attrs, "op_type": "face_proposal"}
        return replace(node, attrs=attrs) if node.op == "Custom" else node

    def run(converted):
        program = assemble(converted, None)
        return CpuRunner(program).run([inputs[name] for name in program.input_types])

    mixed = convert(graph.rebuild(rename), shapes_of(inputs), fallback=True)
    assert len(mixed.fallbacks) == 1
    assert_same(run(mixed), run(convert(modern(graph), shapes_of(inputs))), TOLERANCE)
