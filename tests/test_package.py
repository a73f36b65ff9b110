"""The package as it is installed, and its shape."""

import ast
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.paths import ROOT, TINY_SYMBOL

# Each may import only from those before it.
LAYERS = [
    *("version", "errors", "toposort", "files", "shapes", "program", "ort", "html", "report"),
    *("graph", "preprocess", "export", "ops", "prepared", "rewrite", "native", "engine", "runtime"),
    *("compiler", "verify", "dispatch", "saved", "standins", "dropin", "model", "api", "exporting"),
    *("doctor", "vision", "tools", "cli", "__main__"),
]
JOB = """
import sys, numpy, mxtrt
from importlib import resources
assert mxtrt.__file__.startswith(sys.argv[1])
assert (resources.files("mxtrt") / "py.typed").is_file()
print(*sorted(f.name for f in resources.files("mxtrt.runtime").iterdir() if f.name.endswith(".cu")))
print(mxtrt.accelerate(sys.argv[2], ctx="cpu")(numpy.ones((1, 3, 64, 64)))[2].shape)
"""


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def test_imports_point_one_way():
    backwards = set()
    for path in ROOT.glob("mxtrt/**/*.py"):
        layer = path.relative_to(ROOT / "mxtrt").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            module = getattr(node, "module", None) or ""
            is_ours = layer != "__init__" and module.startswith("mxtrt.")
            if is_ours and LAYERS.index(module.split(".")[1]) > LAYERS.index(layer):
                backwards.add((path.name, module))
    assert backwards == set()


def test_importing_it_loads_nothing_heavy():
    loaded = run(sys.executable, "-c", "import sys, mxtrt; print(*sys.modules)", cwd=ROOT).split()
    assert not {"numpy", "onnx", "onnxruntime", "mxnet", "cuda"} & set(loaded)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_runs_installed_outside_the_checkout(origin, tmp_path):
    pytest.importorskip("pip")
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "mxtrt", source / "mxtrt")
    for name in "setup.cfg", "setup.py", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, source)
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"
        for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]:
            run(*git, *arguments)
        requirement = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, requirement)

    outside = {"cwd": site, "env": os.environ | {"PYTHONPATH": str(site)}}
    lines = run(sys.executable, "-c", JOB, site, TINY_SYMBOL, **outside).splitlines()
    assert lines == ["ferry.cu select.cu suppress.cu", "(1, 100, 4)"]
    assert "box_nms" in run(
        sys.executable, site / "bin" / "mxtrt", "inspect", TINY_SYMBOL, **outside
    )
