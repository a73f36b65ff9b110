import copy
import json
import re
import socket
import sys
import warnings

import pytest

from tests.support.paths import ROOT, shared

NOTEBOOKS = ROOT / "notebooks"
NAMES = ["quickstart", "yolov3", "retinaface"]
# What is alive, and what has been written to the cache.
CENSUS = """
import gc, os, pathlib, mxtrt
gc.collect()
print(sum(type(thing) is mxtrt.Model for thing in gc.get_objects()), "models")
files = pathlib.Path(os.environ["MXTRT_CACHE_DIR"]).rglob("*")
print(sorted((file.name, file.stat().st_ino) for file in files if file.suffix != ".lock"))
"""


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("MXTRT_OFFLINE", "1")
    monkeypatch.setenv("MXTRT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("MXTRT_RETINAFACE", raising=False)


def run_twice(name):
    """What the notebook prints. A second pass over its cells must build and keep nothing more."""
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    first = [*notebook.cells, nbformat.v4.new_code_cell(CENSUS)]
    notebook.cells = first + copy.deepcopy(first)
    nbclient.execute(notebook, cwd=NOTEBOOKS, timeout=300)
    before, after = (printed([notebook.cells[index]]) for index in (len(first) - 1, -1))
    assert before == after and not before.startswith("0 models")
    return printed(notebook.cells[: len(first)])


def printed(cells):
    return "".join(output.get("text", "") for cell in cells for output in cell.get("outputs", ()))


def test_quickstart():
    pytest.importorskip("mxnet")
    text = run_twice("quickstart")
    assert "tiny YOLOv3" in text and float(re.search(r"differ by (\S+),", text)[1]) < 1e-2


def test_yolov3():
    pytest.importorskip("mxnet")
    text = run_twice("yolov3")
    assert text.index("it crashes") < text.index("it survives")
    assert float(re.search(r"differ by (\S+)\.", text)[1]) < 1e-4


def test_retinaface(monkeypatch):
    checkpoint = shared("checkpoints/retinaface_mnet25/mnet.25-symbol.json")
    monkeypatch.setenv("MXTRT_RETINAFACE", str(checkpoint))
    text = run_twice("retinaface")
    assert "score 0.99" in text and "144 of 144 faces" in text


def test_retinaface_says_where_to_get_a_checkpoint():
    nbclient = pytest.importorskip("nbclient")
    if any((ROOT / "models" / f"{name}-symbol.json").exists() for name in ("mnet.25", "R50")):
        pytest.skip("models/ has a RetinaFace checkpoint")
    with pytest.raises(nbclient.exceptions.CellExecutionError) as caught:
        run_twice("retinaface")
    assert "github.com/deepinsight/insightface" in caught.value.evalue


def test_a_silent_download_server_does_not_hang_a_notebook(monkeypatch, tmp_path, capsys):
    pytest.importorskip("gluoncv")
    pytest.importorskip("IPython")
    monkeypatch.setattr(
        "warnings.formatwarning", warnings.formatwarning
    )  # the module sets these two
    monkeypatch.setattr("sys.path", [*sys.path])
    from notebooks import common

    monkeypatch.setattr(common, "PATIENCE", 0.1)
    monkeypatch.delenv("MXTRT_OFFLINE")
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("MXNET_GLUON_REPO", f"http://127.0.0.1:{server.getsockname()[1]}")
        assert common.yolov3()[1] == ["circle", "square", "triangle"]
    assert re.search("cannot be had: timed out.*tiny YOLOv3", capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize("name", NAMES)
def test_the_saved_outputs_are_whole_small_and_name_no_local_path(name):
    text = (NOTEBOOKS / f"{name}.ipynb").read_text()
    code = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert all(output["output_type"] != "error" for cell in code for output in cell["outputs"])
    assert len(text) < 100_000 and not re.search(r"[ \"'](/tmp|/home|/root|/work|/Users)/", text)
