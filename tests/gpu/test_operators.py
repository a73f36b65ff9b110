"""The operator tables, through TensorRT."""

import pytest

import mxtrt
from mxtrt.dispatch.build import Findings
from mxtrt.graph.execute import mxnet_problem, mxnet_version, run_in_mxnet
from mxtrt.program import EXACT
from tests.ops.harness import assert_same, run_onnx, to_onnx
from tests.ops.test_table import every_case

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:these nodes run in MXNet")]


def reference(case, feeds):
    if mxnet_problem() or mxnet_version() < case.since:
        return run_onnx(to_onnx(case.graph, {name: x.shape for name, x in feeds.items()}), feeds)
    return run_in_mxnet(case.graph, feeds)


@every_case
def test_agrees(case, monkeypatch):
    # ROIAlign is a product whose terms cancel, so one element can show TF32's rounding.
    if any(node.op == "_contrib_ROIAlign" for node in case.graph.nodes):
        monkeypatch.setattr("mxtrt.dispatch.factory.Findings", lambda: Findings(products=EXACT))
    for shapes in [case.shapes, case.ranges()][: 1 + bool(case.resized)]:
        model = mxtrt.accelerate(case.graph, shapes=shapes, verify=False, cache=False)
        feeds = case.feeds(resized=shapes is not case.shapes)
        assert_same(model.forward(**feeds), reference(case, feeds), 2e-3)
