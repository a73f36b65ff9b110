"""These leave `ctx` out, so they run on the GPU where there is one."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import mxtrt
from mxtrt.compiler import assemble, convert, plan_builder
from mxtrt.errors import GraphError, InputError
from mxtrt.graph.execute import run_in_mxnet
from mxtrt.graph.sources import read_source
from mxtrt.shapes import parse_shapes
from mxtrt.vision import RetinaFace, detector_for, draw_faces, read_image
from tests.support.gluoncv import seeded_symbol
from tests.support.paths import TINY_SYMBOL, shared
from tests.vision.reference import faces_from, overlaps

pytestmark = pytest.mark.filterwarnings("ignore:.*running on the CPU because")


def mnet():
    return shared("checkpoints/retinaface_mnet25/mnet.25-symbol.json")


def portrait():
    return shared("checkpoints/grace_hopper.jpg")


def photo(width=512, height=600):
    return np.array(Image.open(portrait()).resize((width, height), Image.BILINEAR))


def crowd(across, down):
    """Faces in cells of 32 pixels, with noise so that no two tie."""
    cell = Image.open(portrait()).resize((32, 32), Image.LANCZOS, box=(100, 50, 430, 380))
    tiled = np.tile(np.array(cell), (down, across, 1))
    return (tiled + np.random.RandomState(0).randint(-6, 7, tiled.shape)).clip(0, 255).astype("u1")


def batch_of(image):
    return image.transpose(2, 0, 1)[None].astype("float32")


@functools.cache
def plain_model():
    return mxtrt.accelerate(mnet(), ctx="cpu", verify=False)


@pytest.fixture(params=["mxnet", "plain"])
def expect(request):
    """The reference on MXNet's own outputs or, which needs no MXNet, on the unextended model's."""
    if request.param == "mxnet":
        pytest.importorskip("mxnet")

    def expected(image, threshold, **options):
        if request.param == "mxnet":
            heads = run_in_mxnet(read_source(mnet()).graph, {"data": batch_of(image)})
        else:
            heads = plain_model()(batch_of(image))
        return faces_from(heads, *image.shape[:2], threshold, **options)

    return expected


@pytest.fixture(scope="module")
def detector():
    return RetinaFace(mnet())


def assert_faces(detector, actual, expected, pixels=0.01):
    """The same faces. On a GPU, rounding may tip one in fifty over a threshold."""
    (boxes, landmarks), (their_boxes, their_landmarks) = actual, expected
    exact = detector.report.backend == "cpu" and detector.report.precision == "fp32"
    pixels, score, share = (pixels, 1e-4, 0) if exact else (1, 2e-2, 0.02)
    assert boxes.shape[1:] == (5,) and landmarks.shape == (len(boxes), 5, 2)
    assert boxes.dtype == landmarks.dtype == np.float32 and (np.diff(boxes[:, 4]) <= 0).all()
    assert abs(len(boxes) - len(their_boxes)) <= share * len(their_boxes)
    if len(their_boxes):
        twin = overlaps(their_boxes, boxes, extra=1).argmax(axis=1)
        agree = (abs(boxes[twin] - their_boxes) <= [*[pixels] * 4, score]).all(axis=1)
        agree &= (abs(landmarks[twin] - their_landmarks) <= pixels).all(axis=(1, 2))
        assert agree.mean() >= 1 - share


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_portrait_has_one_face(expect, precision):
    detector = RetinaFace(mnet(), precision=precision)
    faces = detector.detect(portrait())
    assert len(faces.boxes) == 1 and faces.boxes[0, 4] > 0.99
    assert_faces(detector, faces, expect(photo(), 0.5))


def test_odd_and_tiny_sizes_and_faces_cut_by_an_edge(detector, expect):
    cut = photo(256, 300)[60:155, 95:170]
    assert 0 in expect(cut, 0.3)[0][0]
    for image in photo(213, 251), photo(97, 131), cut, photo(33, 41), photo(7, 9), photo(1, 1):
        assert_faces(detector, detector.detect(image, 0.3), expect(image, 0.3))


def test_a_crowd_loses_no_face(detector, expect):
    image = crowd(36, 30)
    faces = detector.detect(image)
    assert len(faces.boxes) > 1000
    assert_faces(detector, faces, expect(image, 0.5))


def test_few_faces_with_more_candidates_than_the_first_model_takes(expect):
    # With nms=0 nearly all candidates fall, so the table has room although some were left out.
    image, detector = photo(256, 300), RetinaFace(mnet(), nms=0)
    faces = detector.detect(image, 0)
    assert "1024" not in detector.report.segments[1].detail and len(faces.boxes) > 3
    if detector.report.backend == "cpu":
        assert_faces(detector, faces, expect(image, 0, nms=0))


@pytest.mark.parametrize(("width", "height"), [(160, 190), (8, 8)])
def test_a_threshold_of_zero_keeps_every_survivor(expect, width, height):
    # The order of the faintest scores is a matter of rounding, so this is for the CPU.
    image, detector = photo(width, height), RetinaFace(mnet(), ctx="cpu", nms=0.9)
    assert_faces(detector, detector.detect(image, 0), expect(image, 0, nms=0.9))


def test_thresholds_share_a_build_and_include_their_own_value():
    detector, image = RetinaFace(mnet()), photo(128, 150)
    best = detector.detect(image).boxes[0, 4]
    model = detector.model
    assert [len(detector.detect(image, t).boxes) for t in (best, 1, 0.2)] == [1, 0, 1]
    assert detector.model is model and detector.report.builds == 1


def test_photos_of_many_sizes_stop_building():
    detector = RetinaFace(mnet(), verify=False)
    for step in range(12):
        assert len(detector.detect(photo(100 + 5 * step, 150 - 3 * step)).boxes) == 1
    assert detector.report.builds == 4


def test_threads_get_their_own_faces():
    detector = RetinaFace(mnet(), size=128, verify=False)
    images = [photo(100 + 9 * step, 150) for step in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(detector.detect, images))
    for image, faces in zip(images, found):
        assert_faces(detector, faces, detector.detect(image))


@pytest.mark.parametrize("size", [None, 160])
def test_tensorrt_builds_the_whole_pipeline(size):
    pytest.importorskip("tensorrt_rtx")
    prepared = RetinaFace(mnet(), size=size, ctx="cpu", verify=False).model._prepared
    ranges = prepared.limits or parse_shapes({"data": (1, (1, 160), (1, 160), 3)})
    program = assemble(convert(prepared.graph, ranges).in_precision("fp16"), plan_builder())
    assert [s.kind for s in program.segments] == [
        "engine",
        "select",
        "engine",
        "suppress",
        "engine",
    ]


def test_bgr_concerns_arrays_only(expect):
    detector, expected = RetinaFace(mnet(), bgr=True), expect(photo(), 0.5)
    for image in photo()[..., ::-1], portrait(), Image.open(portrait()):
        assert_faces(detector, detector.detect(image), expected)


def test_a_size_shrinks_as_opencv_does_and_answers_in_the_images_pixels():
    image = photo(384, 440)[:, :260]
    half = image.reshape(220, 2, 130, 2, 3).mean(axis=(1, 3))  # bilinear, at half the size
    heads = plain_model()(batch_of(np.pad(half, [(0, 0), (0, 30), (0, 0)])))
    boxes, landmarks = faces_from(heads, 220, 130, 0.5)
    assert boxes[0, 2] == 129
    detector = RetinaFace(mnet(), size=(220, 160))
    assert_faces(detector, detector.detect(image), (boxes * [2, 2, 2, 2, 1], landmarks * 2))


def test_a_huge_image_is_shrunk(detector):
    image = np.zeros((1300, 5000, 3), "uint8")
    image[100:1300, 3900:4924] = photo(1024, 1200)
    expected = detector.detect(photo()).boxes[:, :4] * 2 + [3900, 100, 3900, 100]
    boxes, _ = detector.detect(image)
    assert len(boxes) == 1 and overlaps(boxes, expected) > 0.85


def test_r50_has_the_same_layout():
    path = shared("checkpoints/retinaface_r50/R50-symbol.json")
    _, weights = seeded_symbol(path, {"data": (1, 3, 64, 64)})
    image = photo(75, 90) // 100  # the seeded weights suit small values
    detector = detector_for(path, weights, ctx="cpu")
    heads = run_in_mxnet(read_source(path, weights).graph, {"data": batch_of(image)})
    threshold = float(np.mean(np.sort(heads[6][0, 2:].ravel())[-21:-19]))
    expected = faces_from(heads, 90, 75, threshold)
    assert len(expected[0]) > 1
    assert_faces(detector, detector.detect(image, threshold), expected)


def test_it_is_known_by_structure_whatever_its_names(tmp_path):
    symbol = json.loads(mnet().read_text())
    for index, node in enumerate(symbol["nodes"]):
        node["name"] = node["name"] if node["op"] == "null" else f"n{index}"
    (tmp_path / "yolo-symbol.json").write_text(json.dumps(symbol))
    params = mnet().with_name("mnet.25-0000.params")
    assert type(detector_for(tmp_path / "yolo-symbol.json", params)) is RetinaFace
    assert detector_for(shared("checkpoints/mtcnn_det1/det1-symbol.json")) is None


def test_bad_arguments_are_explained(detector):
    with pytest.raises(GraphError, match="not RetinaFace's"):
        RetinaFace(TINY_SYMBOL)
    with pytest.raises(InputError, match="nms=40"):
        RetinaFace(mnet(), nms=40)
    for threshold in 50, -0.1, float("nan"), "0.5", None:
        with pytest.raises(InputError, match="from 0 to 1"):
            detector.detect(photo(), threshold)


def test_drawing_marks_a_copy_at_the_box_and_the_landmarks():
    image = np.zeros((200, 200, 3), "uint8")
    points = np.array([[[70, 80], [130, 80], [100, 110], [80, 140], [120, 140]]])
    drawn = read_image(draw_faces(image, np.array([[40, 40, 160, 170, 0.9]]), points)).any(axis=2)
    assert drawn[points[0, :, 1], points[0, :, 0]].all() and drawn[170, 40:160].all()
    assert not drawn[175:].any() and not drawn[60, 100] and not image.any()
