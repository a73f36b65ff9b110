import os
import subprocess
import sys

import pytest

from mxtrt.graph.execute import mxnet_problem
from mxtrt.native import has_native_tensorrt, native_problem
from tests.support.paths import ROOT

ASK = "from mxtrt.native import *; print(has_native_tensorrt(), native_problem(0))"


def ask(*folders):
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, (*folders, ROOT, *sys.path))),
    }
    done = subprocess.run([sys.executable, "-c", ASK], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode()


def test_a_wheel_from_pypi_has_none_and_says_so_quietly():
    mx = pytest.importorskip("mxnet")
    assert ask() == f"False MXNet {mx.__version__} was built without TensorRT\n"


def test_no_mxnet():
    if mxnet_problem() is None:
        pytest.skip("MXNet is installed")
    assert has_native_tensorrt() is False
    assert native_problem(0) == mxnet_problem()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise OSError('libcudart.so.11.0: cannot open')", "OSError: libcudart.so.11.0"),
        ("import numpy; numpy.no_such_alias", "AttributeError"),
        ("", "AttributeError"),
    ],
)
def test_an_mxnet_that_fails_to_import(tmp_path, source, cause):
    (tmp_path / "mxnet.py").write_text(source)
    answer = ask(tmp_path)
    assert answer.startswith("False MXNet fails to import") and cause in answer


@pytest.mark.parametrize("version", ["1.4.1", "2.0.0b1"])
def test_other_releases_are_named(monkeypatch, version):
    monkeypatch.setattr(pytest.importorskip("mxnet"), "__version__", version)
    assert native_problem(0).startswith(f"MXNet {version} is outside 1.5 to 1.9")


def test_a_build_that_has_tensorrt_still_needs_a_gpu(monkeypatch):
    pytest.importorskip("mxnet")
    monkeypatch.setattr("mxtrt.native.detect.has_native_tensorrt", lambda: True)
    assert native_problem(99).endswith("so no GPU 99")
