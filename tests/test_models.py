"""The tiny detector, its scenes, and the seeded weights that other tests rely on."""

import hashlib
import http.server
import json
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models import shapes
from models.seeded_weights import Draw, Recipe, load_recipe, sample_inputs, save_recipe
from tests.support.gluoncv import seeded_block, seeded_inputs, seeded_model, seeded_symbol
from tests.support.paths import TINY_PARAMS, TINY_SYMBOL, shared

SMALL = {"data": (1, 3, 64, 64)}


@pytest.fixture
def mx(monkeypatch):
    mx = pytest.importorskip("mxnet")
    if not mx.__version__.startswith("1.5"):  # which rejects the value, and fuses nothing
        monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "NONE")
    return mx


@pytest.fixture
def zoo(mx, monkeypatch):
    """`models.gluoncv_zoo`, where a download fails the test."""
    gluoncv = pytest.importorskip("gluoncv")
    from models import gluoncv_zoo

    for store in (gluoncv.model_zoo.model_store, mx.gluon.model_zoo.model_store):
        monkeypatch.setattr(store, "download", lambda *_, **__: pytest.fail("a download began"))
    return gluoncv_zoo


def run(mx, symbol, arrays):
    arrays = {name: mx.nd.array(value) for name, value in arrays.items()}
    executor = symbol.bind(mx.cpu(), arrays, aux_states=arrays, grad_req="null")
    return [output.asnumpy() for output in executor.forward(is_train=False)]


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@given(st.integers(0, 2**32 - 1), st.integers(36, 200), st.integers(36, 200))
def test_a_scene_is_repeatable_and_holds_its_boxes(seed, height, width):
    image, boxes, classes = shapes.draw_scene(seed, height, width)
    assert (image.shape, image.dtype) == ((height, width, 3), np.uint8)
    assert len(boxes) == len(classes) > 0
    assert (boxes >= 0).all() and (boxes[:, 2:] <= [width, height]).all()
    np.testing.assert_array_equal(image, shapes.draw_scene(seed, height, width)[0])


def test_a_batch_is_normalised_as_gluoncv_does(mx):
    gluoncv = pytest.importorskip("gluoncv")
    image = shapes.draw_scene(0, 64, 96)[0]
    expected, _ = gluoncv.data.transforms.presets.yolo.transform_test(
        mx.nd.array(image, dtype=np.uint8), short=64
    )
    np.testing.assert_allclose(shapes.to_batch([image]), expected.asnumpy(), atol=1e-5)


def test_the_tiny_detector_is_small():
    assert TINY_SYMBOL.stat().st_size + TINY_PARAMS.stat().st_size < 1_500_000


@pytest.mark.parametrize("side", [128, 416])
def test_the_tiny_detector_finds_shapes_it_never_saw(mx, side):
    from models.evaluate_tiny_yolo3 import load, precision_and_recall

    assert min(precision_and_recall(load(), range(10), side, side)) > 0.9


def test_a_recipe_gives_the_same_bits_in_every_numpy():
    recipe = Recipe(7, {}, {}, {"w": Draw(3, [5, 3, 3], [0.1, 0.2, 0.3, 0.4, 0.5], 1.0)})
    assert hashlib.sha256(recipe.weight("w").tobytes()).hexdigest()[:16] == "987ffe7aac656b4a"


@given(st.lists(st.integers(1, 7), min_size=1, max_size=4), st.integers(0, 1000))
def test_a_recipe_survives_its_file(tmp_path_factory, shape, seed):
    recipe = Recipe(
        seed,
        {"tokens": (2, 9)},
        {"tokens": (0, 5)},
        {"a/weight": Draw(0, shape, 0.5, 2.0)},
        {"header": np.float16([1.5, 2]), "anchors": np.float32([0.1])},
    )
    path = tmp_path_factory.mktemp("recipe") / "model.npz"
    save_recipe(recipe, path)
    loaded = load_recipe(path)
    np.testing.assert_equal(loaded.weights(), recipe.weights())
    assert {weight.dtype for weight in loaded.weights().values()} == {np.dtype(np.float32)}
    assert abs(loaded.weight("a/weight") - 2).max() <= 0.5
    assert set(loaded.inputs(seed)["tokens"].flat) <= set(range(5))


def test_sample_pictures_are_smooth():
    picture = sample_inputs(SMALL, seed=1)["data"]
    assert 0.8 < picture.std() < 1.2
    assert np.diff(picture).std() < 0.5 * picture.std()


@pytest.mark.parametrize("name", ["resnet50_v1b", "mobilenetv2_1.0", "alexnet"])
def test_seeded_weights_heed_the_input_and_bear_rounding(mx, zoo, name):
    sizes = {"data": (1, 3, 128, 128)}
    text, weights = seeded_model(name, sizes)
    symbol = mx.sym.load_json(text)
    arrays = {**weights, **sample_inputs(sizes, 1)}
    (exact,) = run(mx, symbol, arrays)
    (rounded,) = run(mx, symbol, {key: value.astype(np.float16) for key, value in arrays.items()})
    (other,) = run(mx, symbol, {**weights, **sample_inputs(sizes, 2)})
    assert 0.5 < exact.std() < 2
    assert distance(rounded, exact) < 5e-3
    assert distance(other, exact) > 0.1


@pytest.mark.parametrize("name", ["yolo3_mobilenet0.25_coco", "ssd_300_mobilenet0.25_voc"])
def test_a_seeded_detector_has_few_candidates_and_sane_boxes(mx, zoo, name):
    if name.startswith("ssd") and not hasattr(mx.sym.contrib, "box_decode"):
        pytest.skip("GluonCV's SSD needs a newer MXNet")
    sizes = {"data": (1, 3, 300, 300)}
    text, weights = seeded_model(name, sizes, sample_shapes={"data": (1, 3, 224, 224)})
    internals = mx.sym.load_json(text).get_internals()
    (nms,) = (output for output in internals.list_outputs() if "box_nms" in output)
    candidates = internals[nms].get_children()
    (rows,) = run(mx, candidates, {**weights, **sample_inputs(sizes, 1)})
    rows = rows[rows[..., 1] > 0.01]
    assert 200 < len(rows) < 5000
    assert 10 < np.median(rows[:, 4:] - rows[:, 2:4]) < 200


def test_a_seeded_block_computes_what_its_symbol_does(mx, zoo):
    text, weights = seeded_model("yolo3_darknet53_coco", SMALL)
    inputs = sample_inputs(SMALL, 1)
    _, expected, _ = run(mx, mx.sym.load_json(text), {**weights, **inputs})
    _, scores, _ = seeded_block("yolo3_darknet53_coco", SMALL)(mx.nd.array(inputs["data"]))
    assert expected.min() > 0.01
    np.testing.assert_allclose(scores.asnumpy(), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["lstm_ptb", "mobilefacedet_yolo3"])
def test_a_weightless_symbol_gets_weights_and_inputs(mx, name):
    entry = json.loads(shared("checkpoints/manifest.json").read_text())[name]
    path = shared(f"checkpoints/{entry['files'][0]}")
    text, weights = seeded_symbol(path, entry["inputs"])
    first, second = (
        run(mx, mx.sym.load_json(text), {**weights, **seeded_inputs(path, entry["inputs"], seed)})
        for seed in (1, 2)
    )
    assert np.isfinite(first[-1]).all()
    assert distance(first[-1], second[-1]) > 0.1


@pytest.mark.parametrize(
    ("sizes", "sample", "message"),
    [
        ({"image": (1, 12)}, None, "no input called image"),
        ({"data": (1, 12)}, {"data": (1, 8)}, "fc_weight depends on the input's size"),
    ],
)
def test_calibration_refuses_shapes_that_do_not_fit(mx, sizes, sample, message):
    from models.calibrate import calibrate

    symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
    with pytest.raises(ValueError, match=message):
        calibrate(symbol, sizes, sample_shapes=sample)


@pytest.mark.parametrize(
    "name", ["darknet53", "resnet18_v1b_kinetics400", "yolo3_mobilenet0.25_custom"]
)
def test_awkward_builders_need_no_download(zoo, name):
    assert zoo.trace(zoo.build(name, pretrained=False)).list_arguments()[0] == "data"


def test_a_seeded_export_loads_in_gluon(mx, zoo, tmp_path):
    from models.export_gluoncv import main

    main(["mobilenet0.25", "--random", "--shape", "data=1x3x64x64", "-o", str(tmp_path)])
    prefix = tmp_path / "mobilenet0.25"
    net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
    assert 0.5 < net(mx.nd.array(sample_inputs(SMALL)["data"])).asnumpy().std() < 2


def test_a_failed_download_is_explained(monkeypatch, tmp_path):
    pytest.importorskip("gluoncv")
    from models.export_gluoncv import main

    # This handler answers every request with an error.
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MXNET_GLUON_REPO", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MXNET_HOME", str(tmp_path))
        with pytest.raises(SystemExit, match=r"(?s)could not download.*--random"):
            main(["mobilenet0.25", "-o", str(tmp_path / "out")])
        server.shutdown()
    assert not (tmp_path / "out").exists()
