import configparser
import importlib.util
import json
import re
from dataclasses import asdict, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrt.doctor import Facts, diagnose, judge
from mxtrt.runtime.devices import Gpu
from tests.support.paths import ROOT

CAPABILITIES = {
    "GTX 960": (5, 2),
    "GTX 1080": (6, 1),
    "V100": (7, 0),
    "RTX 2080": (7, 5),
    "A100": (8, 0),
    "Orin": (8, 7),
    "RTX 4090": (8, 9),
    "H100": (9, 0),
}
CUDA = {
    12: {"cuda-bindings": "12.9.4", "cuda-core": "1.2.0", "nvidia-cuda-nvrtc-cu12": "12.9.86"},
    13: {"cuda-bindings": "13.0.3", "cuda-core": "1.2.0", "nvidia-cuda-nvrtc": "13.0.88"},
}


def machine(gpu="H100", tensorrt="11.4.0.106", cuda=13, **changes):
    rtx = tensorrt.startswith("1.")
    facts = Facts(
        python="3.11.9",
        numpy="1.23.5",
        packages={**CUDA[cuda], f"tensorrt{'-rtx' * rtx}-cu{cuda}": tensorrt},
        mxnet_problem="MXNet is not installed",
        native_problem="MXNet is not installed",
        flavour="TensorRT-RTX" if rtx else "TensorRT",
        tensorrt=tensorrt,
        driver=13000,
        gpus=(Gpu(0, gpu, CAPABILITIES[gpu], 8 << 30),),
    )
    return replace(facts, **changes)


def without_tensorrt(facts):
    packages = {k: v for k, v in facts.packages.items() if "tensorrt" not in k}
    problem = "TensorRT is not installed"
    return replace(facts, flavour=None, tensorrt=None, tensorrt_problem=problem, packages=packages)


def broken_mxnet(wheel, problem, **changes):
    facts = machine(mxnet_problem=f"MXNet fails to import: {problem}", **changes)
    return replace(facts, packages={**facts.packages, wheel: "1.9.1"})


NO_GPU = {"gpus": (), "driver": None, "gpu_problem": "no NVIDIA driver is installed"}


@pytest.mark.parametrize(
    ("facts", "route"),
    [
        (machine(), "tensorrt"),
        (machine("RTX 4090", "1.7.1.116"), "tensorrt"),
        (machine("RTX 2080", "1.4.0.76", 12, driver=12090), "tensorrt"),
        (machine("V100", "10.4.0", 12), "tensorrt"),
        (machine(mxnet="1.9.1", mxnet_problem=None, native_problem="no TensorRT"), "tensorrt"),
        (machine("GTX 1080", "8.6.1", 12), "tensorrt"),
        (machine(mxnet="1.9.1", mxnet_problem=None, native_problem=None), "native"),
    ],
)
def test_a_sound_machine(facts, route):
    diagnosis = judge(facts)
    assert (diagnosis.route, diagnosis.problems) == (route, ())
    assert str(diagnosis).endswith("No problems found.")


@pytest.mark.parametrize(
    ("facts", "what", "command"),
    [
        (
            machine("H100", "1.7.1.116"),
            "does not support H100.*refuses",
            'pip uninstall -y tensorrt-rtx-cu13 && pip install ".[tensorrt]"',
        ),
        (machine("H100", "1.4.0.76"), "may not run", '".[tensorrt]"'),
        (machine("A100", "1.7.1.116", 12, driver=12040), "A100", '".[tensorrt-cu12]"'),
        (
            machine(driver=12040),
            "CUDA 12.4, too old for .*tensorrt-cu13.*580",
            'pip uninstall -y tensorrt-cu13 nvidia-cuda-nvrtc && pip install ".[tensorrt-cu12]"',
        ),
        (machine("RTX 4090", "1.7.1.116", driver=12090), "too old", '".[rtx-cu12]"'),
        (machine(cuda=12, driver=11080), "CUDA 11.8.*525", "ubuntu-drivers install"),
        (machine("V100"), "no longer supports V100.*NVRTC", '".[cu12]" tensorrt-cu12==10.4.0'),
        (machine("GTX 1080", "10.4.0", 12), "no longer supports", "tensorrt==8.6.1.post1"),
        (machine("GTX 960"), "too old for mxtrt", "--opset 11"),
        (without_tensorrt(machine()), "TensorRT is not installed.$", 'pip install ".[tensorrt]"'),
        (
            without_tensorrt(machine("Orin", cuda=12, driver=12060, jetson=True)),
            "TensorRT is not installed",
            'python3-libnvinfer && pip install ".[cu12]"',
        ),
        (machine(packages={"cuda-bindings": "13.0.3"}), "NVRTC is missing", 'install ".[cu13]"'),
        (machine(**NO_GPU), "no NVIDIA driver", "nvidia-smi"),
        (without_tensorrt(machine(**NO_GPU, packages={})), "No GPU", '".[tensorrt]"'),
        (
            broken_mxnet("mxnet-cu110", "OSError: libcudnn.so.8: cannot open shared object file"),
            "MXNet needs libcudnn.so.8",
            'pip uninstall -y mxnet-cu110 && pip install ".[mxnet]"',
        ),
        (
            broken_mxnet("mxnet", "OSError: libquadmath.so.0: cannot open shared object file"),
            "libquadmath.so.0",
            "apt install libquadmath0",
        ),
        (broken_mxnet("mxnet", "np.bool", numpy="2.1.0"), "NumPy 2.1.0", '1.24" onnx onnxruntime'),
        (broken_mxnet("mxnet", "np.bool", python="3.12.1"), "Python 3.12.1", '".[mxnet]"'),
    ],
)
def test_each_problem_has_its_command(facts, what, command):
    diagnosis = judge(facts)
    (problem,) = diagnosis.problems
    assert re.search(what, problem.what)
    assert problem.command.endswith(command)
    assert problem.command in str(diagnosis)


@pytest.mark.parametrize("facts", [machine(**NO_GPU), without_tensorrt(machine())])
def test_the_cpu_is_the_last_resort(facts):
    assert judge(facts).route == "cpu"


@given(
    st.sampled_from(["GTX 1080", "V100", "RTX 2080", "A100", "RTX 4090", "H100"]),
    st.sampled_from(["1.4.0.76", "1.7.1.116", "10.4.0", "11.4.0.106"]),
    st.sampled_from([12, 13]),
    st.sampled_from([12040, 13000]),
)
def test_following_the_advice_leaves_no_problem(gpu, tensorrt, cuda, driver):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    for problem in judge(machine(gpu, tensorrt, cuda, driver=driver)).problems:
        extra, pin = re.search(r'"\.\[(.*)\]"(?: \S+==(\S+))?', problem.command).groups()
        assert extra in setup["options.extras_require"]
        version = pin or ("1.7.1.116" if "rtx" in extra else "11.4.0.106")
        mended = machine(gpu, version, 12 if "cu12" in extra else 13, driver=driver)
        assert judge(mended).problems == ()


def test_this_machine(capfd):
    diagnosis = diagnose()
    facts = json.loads(json.dumps(asdict(diagnosis)))["facts"]
    assert capfd.readouterr() == ("", "")
    assert bool(facts["gpus"]) != bool(facts["gpu_problem"])
    assert bool(facts["mxnet"]) != bool(facts["mxnet_problem"])
    assert bool(facts["tensorrt"]) == any(
        map(importlib.util.find_spec, ["tensorrt", "tensorrt_rtx"])
    )
    assert f"Route     {diagnosis.route}" in str(diagnosis)
