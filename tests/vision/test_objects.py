"""Those that need no MXNet leave `ctx` out, so they run on the GPU where there is one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mxtrt
from models.shapes import CLASSES, draw_scene, to_batch
from mxtrt.errors import GraphError, InputError
from mxtrt.graph.core import Graph, call, variable
from mxtrt.vision import Detector, detector_for, draw_boxes, read_image
from mxtrt.vision.frame import OWN_SHAPES, Frame
from tests.support.gluoncv import seeded_block
from tests.support.paths import TINY_SYMBOL
from tests.vision.reference import overlaps

pytestmark = pytest.mark.filterwarnings("ignore:.*running on the CPU because")
COPY = Graph((call("_copy", "copy", variable("data")),), ("copy",))


@pytest.fixture(scope="module")
def detector():
    return detector_for(TINY_SYMBOL, size=256, classes=list(CLASSES))


def assert_finds_the_shapes(detector, height, width, zoom=1, channels=slice(None)):
    """The tiny model is not perfect: nine in ten must be found, and nine in ten be right."""
    right = found = present = 0
    for seed in range(8):
        image, boxes, classes = draw_scene(seed, height, width)
        ids, _, corners = detector.detect(image[..., channels].repeat(zoom, 0).repeat(zoom, 1))
        assert (corners >= 0).all() and (corners[:, 2:] <= [width * zoom, height * zoom]).all()
        hits = (overlaps(boxes * zoom, corners) > 0.6) & (classes[:, None] == ids)
        right, found, present = right + hits.any(1).sum(), found + len(ids), present + len(boxes)
    assert right >= 0.9 * max(found, present)


@pytest.mark.parametrize(
    ("height", "width", "zoom"), [(256, 256, 1), (159, 221, 1), (256, 120, 3), (96, 256, 17)]
)
def test_boxes_are_in_the_images_own_pixels(detector, height, width, zoom):
    assert_finds_the_shapes(detector, height, width, zoom)
    assert detector.report.builds == 1 and detector.classes == list(CLASSES)


def test_fp16_and_bgr():
    detector = Detector(TINY_SYMBOL, size=(224, 256), precision="fp16", bgr=True)
    assert_finds_the_shapes(detector, 200, 256, channels=[2, 1, 0])


def test_a_range_is_verified_at_a_size_with_fewer_boxes_than_topk():
    model = mxtrt.accelerate(TINY_SYMBOL, shapes={"data": (1, 3, (32, 32, 64), 32)})
    assert model.report.error < 2e-3


def test_thresholds_and_empty_results(detector):
    image = draw_scene(1)[0]
    scores = detector.detect(image, 0).scores
    assert (scores > 0).all() and len(detector.detect(image, scores[2]).ids) == 3
    ids, scores, boxes = detector.detect(np.zeros((1, 1), "uint8"), 0.99)
    assert (ids.shape, scores.shape, boxes.shape) == ((0,), (0,), (0, 4))


@pytest.fixture(scope="module")
def framing():
    frame = Frame((32, 48))
    graph, shapes = frame.apply(COPY, "data"), frame.shapes("data")
    return frame, mxtrt.accelerate(graph, shapes=shapes, preprocess=mxtrt.Preprocess(mean=-1))


@given(st.integers(1, 250), st.integers(1, 250))
def test_a_frame_holds_the_bilinear_shrink_and_zeros(framing, height, width):
    frame, model = framing
    y, x = np.mgrid[:height, :width]
    inputs, scale = frame.place(np.dstack([x, y, x * 0 + 7]).astype("uint8"))
    assert scale == min(32 / height, 48 / width, 1)
    y, x = (
        ((np.arange(max(round(side * scale), 1)) + 0.5) / scale - 0.5).clip(0, side - 1)
        for side in (height, width)
    )
    expected = np.zeros((3, 32, 48))
    expected[:, : len(y), : len(x)] = np.array(np.broadcast_arrays(x, y[:, None], 7)) + 1
    np.testing.assert_allclose(model(*inputs)[0], expected, atol=0.02)


def test_many_sizes_share_few_shapes():
    frame = Frame(64)
    images = [np.zeros((40 + 9 * step, 900 - 7 * step, 3), "uint8") for step in range(100)]
    shapes = [frame.place(image).inputs[0].shape for image in images]
    assert shapes[0] == (1, 40, 900, 3) and len(set(shapes)) <= OWN_SHAPES + 4


@pytest.mark.parametrize("name", ["yolo3_mobilenet0.25_voc", "ssd_300_mobilenet0.25_voc"])
def test_a_gluoncv_block_and_its_export_give_mxnets_detections(name, tmp_path):
    net = seeded_block(name, {"data": (1, 3, 160, 160)})
    import mxnet as mx
    from gluoncv.utils import export_block

    image = draw_scene(0, 160, 160)[0]
    ids, scores, boxes = (x.asnumpy()[0, :8] for x in net(mx.nd.array(to_batch([image]))))
    export_block(str(tmp_path / "net"), net, data_shape=(160, 160, 3))
    for model, classes in (net, list(net.classes)), (tmp_path / "net-symbol.json", None):
        detector = detector_for(model, size=160, ctx="cpu", verify=False)
        found = detector.detect(image, 0)
        assert detector.classes == classes and found.ids[:8].tolist() == ids[:, 0].tolist()
        np.testing.assert_allclose(found.scores[:8], scores[:, 0], atol=1e-4)
        np.testing.assert_allclose(found.boxes[:8], boxes.clip(0, 160), atol=0.02)


def test_other_models_and_bad_sizes_are_refused():
    assert detector_for(COPY) is None
    with pytest.raises(GraphError, match="not ids, scores and boxes"):
        Detector(COPY)
    for size in 0, 10**6, 416.5, "416", (1, 3, 416, 416):
        with pytest.raises(InputError, match="from 32 to 4096"):
            Detector(TINY_SYMBOL, size=size)


def test_drawing_copes_with_edges_and_unknown_ids():
    image = np.zeros((100, 120, 3), "uint8")
    boxes = np.array([[0, 0, 30, 30], [100, 60, 120, 100], [50, 50, 50, 50]], "float32")
    drawn = read_image(draw_boxes(image, np.array([0, 99, 1]), np.ones(3), boxes, ["cat"]))
    assert drawn[30, :30].any(axis=1).all() and drawn[60:, 100].any(axis=1).all()
    assert not drawn[70:, :90].any() and not image.any()
