"""What the notebooks share: their model, their pictures and a line about the machine.

Set MXTRT_OFFLINE=1 to keep them from trying to download GluonCV's trained weights.
"""

import io
import os
import platform
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
from IPython.display import Image
from matplotlib.cbook import get_sample_data

ROOT = Path(__file__).resolve().parents[1]
PATIENCE = 10  # seconds of silence from the download server

sys.path.insert(0, str(ROOT))  # for models/, and for mxtrt in a checkout
warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
warnings.filterwarnings("ignore", "Cannot decide type")  # MXNet says so of any SymbolBlock


def machine() -> str:
    import mxtrt
    from mxtrt.runtime.devices import gpu_problem, list_gpus

    device = f"a CPU ({platform.machine()}), with no GPU" if gpu_problem(0) else list_gpus()[0].name
    return f"mxtrt {mxtrt.__version__} and Python {platform.python_version()} on {device}"


def portrait() -> str:
    """Grace Hopper, by James S. Davis for the US Navy: public domain, and part of Matplotlib."""
    return str(get_sample_data("grace_hopper.jpg", asfileobj=False))


def shown(picture: Any, side: int = 420) -> Image:
    """A Pillow image as a JPEG, which keeps the notebook small."""
    picture, file = picture.copy(), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(file, "JPEG", quality=80)
    return Image(file.getvalue())


def yolov3() -> tuple[Any, list[str], np.ndarray]:
    """A Gluon block, its class names and an RGB image that suits it. Says which model it is."""
    import mxnet as mx

    from models.shapes import CLASSES, draw_scene
    from mxtrt.vision import read_image

    if net := trained("yolo3_darknet53_coco"):
        print("Using GluonCV's trained yolo3_darknet53_coco.")
        return net, list(net.classes), read_image(portrait())[:512]
    print("Using the tiny YOLOv3 in models/ instead, which finds circles, squares and triangles.")
    prefix = ROOT / "models" / "tiny_yolo3"
    net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
    return net, list(CLASSES), draw_scene(7, 288, 416)[0]


def trained(name: str) -> Any:
    """GluonCV's model with its trained weights, or None with the reason printed."""
    if os.environ.get("MXTRT_OFFLINE"):
        print("GluonCV's trained weights were not tried, because MXTRT_OFFLINE is set.")
        return None
    try:
        from gluoncv.model_zoo import get_model, model_store

        stem = f"{name}-{model_store.short_hash(name)}"
        folder = Path(os.environ.get("MXNET_HOME", "~/.mxnet")).expanduser() / "models"
        if not (folder / f"{stem}.params").exists():  # GluonCV's own download has no time limit
            server = os.environ.get("MXNET_GLUON_REPO", model_store.apache_repo_url).rstrip("/")
            with urlopen(f"{server}/gluon/models/{stem}.zip", timeout=PATIENCE) as response:
                zipfile.ZipFile(io.BytesIO(response.read())).extractall(folder)
        return get_model(name, pretrained=True)
    except Exception as error:  # whatever it was, the tiny model will do
        print(f"GluonCV's trained weights cannot be had: {error}.")
        return None
