import os
import re

import pytest

from mxtrt.engine.build import build_plan
from mxtrt.engine.library import describe, tensorrt
from mxtrt.engine.plans import load_plan, looks_like_plan, plan_header
from mxtrt.errors import DeviceError, ModelFileError
from tests.engine.graphs import RELU, model, needs_rtx, python

pytestmark = needs_rtx


@pytest.fixture(scope="module")
def plan():
    return build_plan(model(RELU).SerializeToString(), {}, label="net")


def test_the_header(plan):
    assert plan_header(plan) == ("TensorRT-RTX", tensorrt().__version__, len(plan))
    assert looks_like_plan(plan[:4])
    assert not looks_like_plan(model(RELU).SerializeToString())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda plan: b"", "is empty"),
        (lambda plan: b"<html>" * 20, "is not a TensorRT plan"),
        (lambda plan: plan[:10], "is cut short: it has 10 bytes"),
        (lambda plan: memoryview(plan)[:5000], "is cut short: it has 5,000 of"),
        (lambda plan: b"ptrt" + plan[4:], "was built by a TensorRT older than 8.6, and this is"),
        (
            lambda plan: b"ftrt" + plan[4:24] + bytes([10, 3, 0, 26]) + plan[28:],
            "was built by TensorRT 10.3.0.26, and this is TensorRT-RTX",
        ),
    ],
)
def test_a_plan_that_does_not_fit(plan, spoil, cause, capfd):
    with pytest.raises(ModelFileError, match=f"net.engine {cause}"):
        load_plan(spoil(plan), "net.engine")
    assert capfd.readouterr() == ("", "")


def test_a_good_plan_is_not_blamed_for_a_missing_gpu(plan, tmp_path):
    (tmp_path / "plan").write_bytes(plan)
    code = """
import os, pathlib, sys
os.environ["CUDA_VISIBLE_DEVICES"] = ""
from mxtrt.engine.plans import load_plan
try:
    load_plan(pathlib.Path(sys.argv[1]).read_bytes())
except Exception as error:
    print(repr(error))
"""
    assert re.match(f"{DeviceError.__name__}.*mxtrt doctor", python(code, tmp_path / "plan"))


OTHER_RELEASE = """
import pathlib, sys
from mxtrt.engine import build, library, plans
from tests.engine.graphs import RELU, model
file = pathlib.Path(sys.argv[1])
print(library.describe())
try:
    plans.load_plan(file.read_bytes())
except plans.ModelFileError as error:
    print(error)
file.write_bytes(build.build_plan(model(RELU).SerializeToString(), {}, label="net"))
"""


@pytest.mark.skipif(
    not os.environ.get("MXTRT_OLD_RTX"),
    reason="set MXTRT_OLD_RTX to an older TensorRT-RTX's folder",
)
def test_two_releases_refuse_each_others_plans_by_name(plan, tmp_path):
    file = tmp_path / "plan"
    file.write_bytes(plan)
    old, refusal = python(OTHER_RELEASE, file, path=[os.environ["MXTRT_OLD_RTX"]]).splitlines()
    assert f"built by {describe()}, and this is {old}." in refusal
    with pytest.raises(ModelFileError, match=f"built by {old}, and this is {describe()}"):
        load_plan(file.read_bytes())
