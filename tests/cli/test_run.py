import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import mxtrt
from models.shapes import CLASSES, draw_scene
from mxtrt.dispatch.router import Router
from mxtrt.errors import DeviceError
from mxtrt.graph.core import call, variable
from tests.cli.checkpoints import rows, small, small_result, snapshot, write
from tests.support.paths import ROOT, TINY_SYMBOL, shared

Image = pytest.importorskip("PIL.Image")


def results(folder="out"):
    text = Path(folder, "results.jsonl").read_text()
    assert "NaN" not in text and "Infinity" not in text
    return [json.loads(line) for line in text.splitlines()]


def first_output(line):
    output = line["outputs"][0]
    return np.load(Path("out", output["file"])) if "file" in output else np.array(output["values"])


def save(name, array):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    np.save(name, array) if name.endswith(".npy") else Image.fromarray(array).save(name)


def identity(**declared):
    return write(call("_copy", "same", variable("data", **declared)))


def test_bad_files_do_not_cost_the_rest(cli):
    good = {"in/0.npy": rows(2), "in/2 名.NPY": rows(1, 1), "in/9/z.npy": rows(2, 2).astype("f8")}
    for name, array in good.items():
        save("in/9/new.npy", array)
        Path("in/9/new.npy").rename(name)
    save("in/1.npy", np.zeros((2, 5)))
    save("in/3.npy", np.array([{}], object))
    save("in/4.npy", np.array([["a"] * 4]))
    Path("in/5.npy").write_bytes(Path("in/0.npy").read_bytes()[:-9])
    for name in "6.npz", "7.png", "notes.txt", ".hidden.npy":
        Path("in", name).touch()
    result = cli("run", small(), "in absent.npy -o out --ctx cpu --json", status=1)

    bad = ["in/1.npy", "in/3.npy", "in/4.npy", "in/5.npy", "in/6.npz", "in/7.png", "absent.npy"]
    lines = {line["file"]: line for line in results()}
    assert list(lines) == [*sorted([*good, *bad[:-1]]), "absent.npy"]
    assert (result.json["files"], result.json["failed"]) == (10, 7)
    for name in bad:
        assert name in lines[name]["error"] and lines[name]["error"] in result.err
    for name, array in good.items():
        np.testing.assert_allclose(first_output(lines[name]), small_result(array), atol=1e-6)


def test_map_puts_no_result_in_the_place_of_a_failed_one(cli, monkeypatch):
    def submit(_, arrays, pipeline):
        def finish():
            if arrays[0] == 1:
                raise DeviceError("lost")
            return list(arrays)

        return finish, 2

    model, got = mxtrt.accelerate(small(), ctx="cpu"), []
    monkeypatch.setattr(Router, "submit", submit)
    with pytest.raises(DeviceError):
        got.extend(model.map(range(4)))
    assert got == [0]


def test_large_outputs_of_files_with_one_name_stay_apart(cli):
    save("a/x.npy", rows(400, 1)), save("b/x.npy", rows(400, 2))
    cli("run", small(), "net-0000.params a b/x.npy a/x.npy -o out --ctx cpu")
    assert [line["outputs"][0]["file"] for line in results()] == ["a/x.npy.0.npy", "b/x.npy.0.npy"]
    for seed, line in enumerate(results(), 1):
        np.testing.assert_allclose(first_output(line), small_result(rows(400, seed)), atol=1e-6)


def test_results_never_replace_or_become_inputs(cli):
    save("in/x.npy", rows(400)), save("in/x.npy.0.npy", rows(1))
    before = snapshot("in")
    assert "is an input" in cli("run", small(), "in/x.npy in/x.npy.0.npy -o in", status=1).err
    assert before.items() <= snapshot("in").items()
    for _ in range(2):
        assert cli("run net in -o in/out --json").json["files"] == 2


def test_a_bad_model_or_an_empty_folder_leaves_earlier_results(cli):
    save("x.npy", rows(1)), Path("empty").mkdir()
    cli("run", small(), "x.npy -o out")
    before = snapshot("out")
    assert "found no" in cli("run net empty -o out", status=1).err
    assert "absent" in cli("run absent x.npy -o out", status=1).err
    write(call("Custom", "rois", variable("data"), op_type="unregistered"), prefix="blocked")
    assert "rois" in cli("run blocked x.npy -o out", status=1).err
    assert snapshot("out") == before


def test_several_inputs_and_numbers_that_json_lacks(cli):
    write(call("broadcast_div", "ratio", variable("a"), variable("b")))
    np.savez("x.npz", b=[[2, 0, 0]], a=[[1, 1, 0]]), np.savez("y.npz", a=[[1]])
    cli("run net x.npz y.npz -o out --ctx cpu", status=1)
    assert results()[0]["outputs"][0]["values"] == [[0.5, None, None]]
    assert "['a', 'b']" in results()[1]["error"]


@pytest.mark.parametrize(
    ("options", "shape", "pixel"),
    [
        ("", (1, 3, 6, 8), [10, 100, 250]),
        ("--bgr --mean 1,2,3 --std 2", (1, 3, 6, 8), [124.5, 49, 3.5]),
        ("--imagenet --shape data=1x3x4x5", (1, 3, 4, 5), [-1.94666, -0.28501, 2.55285]),
        ("--shape data=1x3x2:4x2:32", (1, 3, 4, 8), [10, 100, 250]),
        ("--shape data=1x4x5x3", (1, 4, 5, 3), [10, 100, 250]),
        ("--shape data=1x1x4x5 --std 10", (1, 1, 4, 5), [9]),
    ],
)
def test_images_for_a_plain_model(cli, options, shape, pixel):
    save("x.png", np.full((6, 8, 3), [10, 100, 250], np.uint8))
    cli("run", identity(), "x.png -o out --ctx cpu", options)
    seen = first_output(results()[0])
    assert seen.shape == shape
    seen = seen if shape[-1] == 3 else seen.transpose(0, 2, 3, 1)
    np.testing.assert_allclose(seen, np.broadcast_to(pixel, seen.shape), atol=1e-4)


def test_a_saved_model_that_normalises_images_itself(cli):
    save("x.png", np.full((6, 8, 3), 50, np.uint8))
    mxtrt.accelerate(identity(), preprocess=mxtrt.Preprocess(10, 2), ctx="cpu").save("m.mxtrt")
    cli("run m.mxtrt x.png -o out --ctx cpu")
    np.testing.assert_allclose(first_output(results()[0]), np.full((1, 3, 6, 8), 20))
    assert "uint8" in cli("run m.mxtrt x.png -o out --imagenet", status=1).err


def test_a_detector_finds_and_draws_the_shapes(cli):
    image, boxes, kinds = draw_scene(1, 128, 160)
    save("in/scene.png", image), Path("in/bad.jpg").write_text("<html>")
    options = f"in -o out --shape data=1x3x128x160 --classes {','.join(CLASSES)}"
    cli("run", TINY_SYMBOL, options, status=1)
    bad, line = results()
    assert "in/bad.jpg" in bad["error"] and len(line["detections"]) == len(boxes)
    for found in line["detections"]:
        distances = np.abs(boxes - found["box"]).max(axis=1)
        assert distances.min() < 8 and found["class"] == CLASSES[kinds[distances.argmin()]]
    drawn = np.asarray(Image.open(Path("out", line["picture"])), int)
    assert np.abs(drawn - image).max() > 100


def test_retinaface_finds_the_face(cli):
    symbol = shared("checkpoints/retinaface_mnet25/mnet.25-symbol.json")
    cli("run", symbol, shared("checkpoints/grace_hopper.jpg"), "-o out --shape data=1x3x160x160")
    (face,) = results()[0]["detections"]
    x1, y1, x2, y2 = face["box"]
    assert face["score"] > 0.9 and len(face["landmarks"]) == 5
    assert all(x1 < x < x2 and y1 < y < y2 for x, y in face["landmarks"])


@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
def test_ray_gives_what_one_process_gives(cli):
    for index in range(9):
        save(f"in/{index}.npy", rows(400 if index == 7 else 2, index))
    Path("in/4.npy").write_text("damaged")
    cli("run", small(), "in -o plain --ctx cpu", status=1)

    environment = {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"}
    line = "-m mxtrt run net in -o out --ctx cpu --ray --json"
    command = [sys.executable, *line.split()]
    environment["PYTHONPATH"] = str(ROOT)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "in/4.npy" in done.stderr, done.stderr
    assert json.loads(done.stdout)["files"] == 9
    assert results() == results("plain")
    assert np.array_equal(np.load("out/7.npy.0.npy"), np.load("plain/7.npy.0.npy"))
