"""Small ONNX models, and what the tests of this folder do with them."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from mxtrt.ort import cpu_session
from tests.support.paths import ROOT

needs_rtx = pytest.mark.skipif(
    not importlib.util.find_spec("tensorrt_rtx") or bool(importlib.util.find_spec("tensorrt")),
    reason="needs TensorRT-RTX, which builds with no GPU, as the only TensorRT",
)

RELU = "g (float[2,3] x) => (float[2,3] y) { y = Relu(x) }"
DYNAMIC = (
    "g (float[n,3] x, float[2,m] z) => (float[n,3] y, float[2,m] w) { y = Relu(x) w = Neg(z) }"
)


def model(text, opset=17, **weights):
    """A model from ONNX's text form. Its nodes are named as mxtrt's are: layer0/Relu."""
    parsed = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> {text}')
    for index, node in enumerate(parsed.graph.node):
        node.name = f"layer{index}/{node.op_type}"
    for name, value in weights.items():
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return parsed


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def run(proto, **feeds):
    return cpu_session(proto.SerializeToString(), transient=True).run(None, feeds)


def start_python(code, *arguments, path=(), **options):
    """Another interpreter, with the folders of `path` ahead of its own packages."""
    folders = [*map(str, path), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(folders)},
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
    )


def python(code, *arguments, path=()):
    """What another interpreter prints. It must succeed, and print nothing to stderr."""
    process = start_python(code, *arguments, path=path)
    output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    return output
