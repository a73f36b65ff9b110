import logging
import threading

import pytest

from mxtrt.engine.library import collected_errors, describe, is_rtx, logger, tensorrt
from tests.engine.graphs import needs_rtx, python

WITHOUT_RTX = """
import sys
from mxtrt.engine.library import tensorrt
from mxtrt.errors import BuildError
sys.modules["tensorrt_rtx"] = None
if sys.argv[1:]:
    sys.modules["tensorrt"] = None
try:
    tensorrt()
except BuildError as error:
    print(error)
"""


def test_says_what_to_install():
    assert 'pip install ".[tensorrt]"' in python(WITHOUT_RTX, "nor standard")


@pytest.mark.parametrize(
    ("package", "words"),
    [
        ("import ctypes; ctypes.CDLL('libnvinfer.so.0')", ["fails", "libnvinfer.so.0"]),
        ("import tensorrt_libs_absent", ["fails", "tensorrt_libs_absent"]),
        ("__version__ = '8.2.1.9'", ["8.2.1.9 is older than 8.6", "export_onnx", "opset=11"]),
    ],
)
def test_says_why_an_installation_is_of_no_use(tmp_path, package, words):
    (tmp_path / "tensorrt.py").write_text(package)
    message = python(WITHOUT_RTX, path=[tmp_path])
    assert [word for word in words if word not in message] == []


@needs_rtx
def test_rtx_stands_in_for_a_broken_standard_one_and_a_warm_start_needs_no_onnx(tmp_path):
    (tmp_path / "tensorrt.py").write_text("import tensorrt_libs_absent")
    code = """
import sys
from mxtrt.engine import build, cache, library, plans
print(library.describe(), *{"onnx", "onnxruntime", "tqdm"} & set(sys.modules))
"""
    assert python(code, path=[tmp_path]).strip() == describe()
    assert is_rtx()
    assert describe() == f"TensorRT-RTX {tensorrt().__version__}"


@needs_rtx
def test_each_thread_collects_its_own_errors_and_all_reach_logging(caplog):
    both_open, collected = threading.Barrier(2), {}

    def fail(name, plan):
        with collected_errors() as collected[name]:
            both_open.wait()
            tensorrt().Runtime(logger()).deserialize_cuda_engine(plan)
            both_open.wait()

    other = threading.Thread(target=fail, args=("long", b"x" * 100))
    other.start()
    fail("short", b"x")
    other.join()
    assert "magicTag" in str(collected["long"])
    assert collected["short"] and "magicTag" not in str(collected["short"])
    assert ("mxtrt.engine.library", logging.ERROR, collected["long"][0]) in caplog.record_tuples
