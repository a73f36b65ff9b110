"""What every command shares: help, exit statuses, messages, and care for its inputs."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

import mxtrt
from models.shapes import draw_scene
from mxtrt.cli.options import shapes_of
from mxtrt.runtime.devices import list_gpus
from mxtrt.shapes import ShapeRange
from tests.cli.checkpoints import WEIGHT, small, snapshot
from tests.support.paths import ROOT

COMMANDS = ("doctor", "inspect", "export", "build", "run", "compare", "bench", "repair")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_option(cli, command):
    manual = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    options = set(re.findall(r"--[a-z-]+", cli(command, "--help").out))
    assert {"--json", "--verbose", "--traceback"} <= options
    assert options <= set(re.findall(r"--[a-z-]+", manual))
    assert f"## {command}" in manual


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mxtrt", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in COMMANDS)
    assert not re.findall(r"\| +(numpy|onnx|mxnet|tensorrt|matplotlib|PIL|ray)\b", done.stderr)


def test_version(cli):
    assert cli("--version").out == f"mxtrt {mxtrt.__version__}\n"


def test_doctor(cli):
    route = cli("doctor --json").json["route"]
    assert re.search(rf"Route +{route}", cli("doctor").out)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("frobnicate", "frobnicate"),
        ("inspect net --shape 1x4", "data=1x3x416x416"),
        ("inspect net --shape data=1,4", "data=1x3x416x416"),
        ("inspect net --shape data=0x4", "positive"),
        ("inspect net --shape data=8:1x4", "rising"),
        ("inspect net --shape data=1x4 --shape data=2x4", "twice"),
        ("inspect net --plot a.txt", ".png"),
        ("bench net --precision int8", "fp16"),
        ("bench net --ctx tpu", "cuda:0"),
        ("bench net --calls 0", "--calls"),
        ("export net", "--triton"),
        ("export net -o a --triton b", "either"),
        ("export net -o a --opset 12", "13"),
        ("build net", "--output"),
        ("build net -o a --workspace lots", "512M"),
        ("build net -o a.mxtrt --workspace 1G", "plain plans"),
        ("run net net-0000.params -o out", "after the weights"),
        ("run net a.png -o out --std 0", "divided"),
        ("run net a.png -o out --mean 1,2", "three"),
        ("run net a.png -o out --mean nan", "number"),
        ("run net a.png -o out --mean 1 --imagenet", "leave"),
        ("run net . -o .", "overwrite"),
        ("export net --shape data=1x4 -o net-symbol.json", "overwrite"),
        ("export net --shape data=1x4 -o link", "overwrite"),
        ("build net --shape data=1x4 -o ./net-0000.params", "overwrite"),
        ("repair net -o net", "overwrite"),
    ],
)
def test_wrong_usage_is_status_2_and_changes_nothing(cli, line, hint):
    small()
    Path("link").symlink_to("net-0000.params")
    before = snapshot()
    result = cli(line, status=2)
    assert hint in result.err
    assert (result.out, snapshot()) == ("", before)


@given(
    st.lists(
        st.lists(st.integers(1, 1280), min_size=1, max_size=3).map(sorted), min_size=1, max_size=3
    )
)
def test_shapes_and_ranges(dims):
    text = "x".join(":".join(map(str, sizes)) for sizes in dims)
    triples = [(sizes[0], sizes[len(sizes) > 1], sizes[-1]) for sizes in dims]
    assert shapes_of([f"a=b:0={text}"]) == {"a=b:0": ShapeRange(*zip(*triples))}


@given(st.text("dx=:-0123 ", max_size=12))
def test_any_text_is_a_shape_or_wrong_usage(text):
    try:
        (limits,) = shapes_of([text]).values()
    except typer.BadParameter as error:
        assert repr(text) in str(error)
    else:
        assert min(limits.min) > 0 and limits.holds(limits.opt)


@pytest.mark.parametrize("command", ["inspect", "compare", "bench", "repair -o a", "build -o a"])
@pytest.mark.parametrize(
    "name", ["[red]a[/b].json", "empty.onnx", "empty.mxtrt", "net-0000.params"]
)
def test_a_bad_model_is_one_plain_message(cli, command, name):
    small()
    Path("empty.onnx").touch()
    Path("empty.mxtrt").touch()
    result = cli(command, name, "--json", status=1)
    assert result.out == ""
    assert re.fullmatch(f"error: .*{re.escape(name)}.*\n", result.err)


@pytest.mark.parametrize("line", ["--traceback inspect absent", "inspect absent --traceback"])
def test_a_traceback_on_request(cli, line):
    assert "Traceback (most recent call last)" in cli(line, status=1).err


def test_a_warning_is_one_message_beside_the_json(cli):
    if list_gpus():
        pytest.skip("the warning is for a machine with no GPU")
    result = cli("bench", small(), "--shape data=1x4 --calls 1 --json")
    assert re.fullmatch("warning: .*running on the CPU.*\n", result.err)
    assert result.json["report"]["backend"] == "cpu"


def test_the_log_is_shown_on_request(cli):
    line = "bench", small(), "--shape data=1x4 --calls 1 --ctx cpu"
    assert "ready for" in cli(*line, "--verbose").err
    assert cli(*line).err == ""


def test_a_missing_shape_names_the_option(cli):
    for command in "export -o a.onnx", "build -o a.mxtrt", "compare", "bench":
        assert "--shape data=" in cli(command, small(), status=1).err


def test_weights_are_the_newest_or_those_named(cli):
    small(epoch=2), small(-WEIGHT, epoch=10)
    cli("repair net -o newest"), cli("repair net net-0002.params -o named")
    assert Path("newest-0010.params").read_bytes() == Path("net-0010.params").read_bytes()
    assert Path("named-0002.params").read_bytes() == Path("net-0002.params").read_bytes()


def test_the_manuals_commands_run(cli):
    picture = pytest.importorskip("PIL.Image").fromarray(draw_scene(0, 64, 64)[0])
    pytest.importorskip("matplotlib")
    if not (find_spec("tensorrt") or find_spec("tensorrt_rtx")):
        pytest.skip("TensorRT is not installed")
    Path("models").symlink_to(ROOT / "models")
    Path("photos/a").mkdir(parents=True)
    picture.save("photos/a/1.jpg")
    pages = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("cli.md", "serving.md"))
    lines = "".join(re.findall(r"```sh\n(.*?)```", pages, re.DOTALL)).splitlines()
    assert len(lines) > 8
    for line in lines:
        if "--ray" not in line:  # it has a test of its own
            assert cli(line.removeprefix("mxtrt ")).out
