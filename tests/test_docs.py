"""The manual's Python runs, its links lead somewhere, and its messages are the real ones."""

import re
from importlib.util import find_spec

import pytest

from mxtrt.ops.registry import LOWERINGS
from tests.ops.harness import Input, case, check
from tests.support.paths import ROOT, SHARED

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
# What a sample needs besides mxtrt, by a word that it uses.
NEEDS = {r"\bmx\b|\bsym\b": "mxnet", "build_engine": "tensorrt_rtx", "draw_boxes": "PIL"}
MXNET_PRELUDE = """
import mxnet, mxtrt
sym, arg_params, aux_params = mxnet.model.load_checkpoint("models/tiny_yolo3", 0)
params = {**arg_params, **aux_params}
"""


def samples(name):
    return re.findall(r"^```python\n(.*?)^```", PAGES[name].read_text("utf-8"), re.M | re.S)


@pytest.mark.filterwarnings("ignore::mxtrt.MxtrtWarning")
@pytest.mark.parametrize("name", ["README.md", "api.md", "native.md", "vision.md"])
def test_samples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").symlink_to(ROOT / "models")
    (tmp_path / "team.jpg").symlink_to(SHARED / "checkpoints" / "grace_hopper.jpg")
    for path in SHARED.glob("checkpoints/retinaface_mnet25/*"):
        (tmp_path / path.name).symlink_to(path)

    scope, absent = {}, set()
    assert samples(name)
    for code in samples(name):
        lacking = {m for word, m in NEEDS.items() if re.search(word, code) and not find_spec(m)}
        if "team.jpg" in code and not (tmp_path / "team.jpg").exists():
            lacking.add("a RetinaFace checkpoint")
        absent |= lacking
        if not lacking:
            exec(MXNET_PRELUDE * (name == "native.md") + code, scope)
    if absent:
        pytest.skip(f"some samples need {', '.join(sorted(absent))}")


def test_the_sample_operator_is_right():
    try:
        exec(samples("architecture.md")[0], {})
        check(case("_contrib_quadratic", Input((2, 3), (4, 3)), a=2, b=-1, c=0.5))
    finally:
        del LOWERINGS["_contrib_quadratic"]


def test_no_page_has_untested_samples():
    tested = {"README.md", "api.md", "architecture.md", "native.md", "vision.md"}
    assert {name for name in PAGES if samples(name)} == tested


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name].read_text("utf-8")
    ):
        target = PAGES[name].parent / file if file else PAGES[name]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_troubleshooting_quotes_real_messages():
    table = PAGES["troubleshooting.md"].read_text("utf-8").split("## ")[3]
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("mxtrt/**/*.py"))
    messages = re.findall(r"^\| `(.*?)` \|", table, re.M)
    assert len(messages) > 10
    assert [message for message in messages if message not in source] == []
