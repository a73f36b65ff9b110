"""Full-size models with seeded weights, from the recipes that benchmarks/prepare.py writes."""

import json
from dataclasses import replace

import pytest

import mxtrt
from mxtrt.graph.core import call
from mxtrt.graph.execute import mxnet_problem
from mxtrt.verify.mxnet import against_mxnet
from tests.support import nets
from tests.support.paths import ROOT

pytestmark = pytest.mark.gpu
precisions = pytest.mark.parametrize("precision", ["fp32", "fp16"])
FAMILIES = [*json.loads((ROOT / "benchmarks" / "families.json").read_text()), "lstm_ptb"]


@precisions
def test_resnet50_agrees(precision):
    graph, recipe = nets.from_recipe("resnet50_v1b")
    x = recipe.inputs()["data"]
    outputs = mxtrt.accelerate(graph, precision=precision).forward(data=x)
    nets.assert_close(outputs, nets.expected(graph, data=x), nets.LIMITS["cuda:0", precision])


@precisions
def test_yolov3_agrees_up_to_its_nms(precision):
    """Seeded weights give near ties, so the order that NMS leaves is no test. Verification is."""
    graph, recipe = nets.from_recipe("yolo3_darknet53_coco")
    x, limit = recipe.inputs()["data"], nets.LIMITS["cuda:0", precision]
    model = mxtrt.accelerate(graph, precision=precision)
    assert (model(x)[1] > 0).sum() > 20
    assert model.report.error <= limit
    assert model.report.fp32_nodes == []

    nms = next(node for node in graph.nodes if node.op == "_contrib_box_nms")
    spans = {"ids": (0, 1), "scores": (1, 2), "boxes": (2, 6)}
    columns = [
        call("slice_axis", n, *nms.inputs, axis=2, begin=a, end=b) for n, (a, b) in spans.items()
    ]
    table = replace(graph, outputs=tuple(columns), output_names=tuple(spans))
    model = mxtrt.accelerate(table, precision=precision)
    nets.assert_close(model(x), nets.expected(table, data=x), limit)


@precisions
@pytest.mark.parametrize("name", FAMILIES)
def test_a_model_of_each_family_agrees(name, precision):
    graph, recipe = nets.from_recipe(f"families/{name}")
    model, inputs = mxtrt.accelerate(graph, precision=precision), recipe.inputs()
    model(**inputs)
    report = model.report
    print(name, precision, f"{report.error:.1e}", len(report.fp32_nodes), report.products)
    assert report.verified_on == "real input"
    assert report.error <= nets.LIMITS["cuda:0", precision]
    if precision == "fp32" and not mxnet_problem():
        assert against_mxnet(graph, {name: inputs[name] for name in model.input_names}).error < 1e-3


@pytest.mark.parametrize("fewest", [1, 2])
@pytest.mark.parametrize("name", ["fastscnn_citys", "mobilenetv3_small", "resnest14"])
def test_a_range_that_was_verified_at_its_least_agrees_above_it(name, fewest):
    graph, recipe = nets.from_recipe(f"families/{name}")
    sizes = recipe.shapes["data"][1:]
    shapes = {"data": ((fewest, fewest, 4), *sizes)}
    model = mxtrt.accelerate(graph, precision="fp16", shapes=shapes)
    for batch in fewest, 3:
        x = recipe.inputs(batch, {"data": (batch, *sizes)})["data"]
        wanted = nets.expected(graph, data=x)
        nets.assert_close(model.forward(data=x), wanted, nets.LIMITS["cuda:0", "fp16"])


@precisions
@pytest.mark.parametrize(
    ("name", "batch"), [("resnet50_v1b", 1), ("resnet50_v1b", 4), ("yolo3_darknet53_coco", 1)]
)
def test_three_inputs_give_exactly_three_results(name, batch, precision):
    graph, recipe = nets.from_recipe(name)
    shape = (batch, *recipe.shapes["data"][1:])
    inputs = [recipe.inputs(seed, {"data": shape})["data"] for seed in range(3)]
    model = mxtrt.accelerate(graph, precision=precision, verify=False)
    results = {
        (turn % 3, b"".join(output.tobytes() for output in model.forward(data=inputs[turn % 3])))
        for turn in range(1000)
    }
    assert len(results) == len({result for _, result in results}) == 3
