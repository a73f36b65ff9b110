"""Write the benchmarks' models as symbols and weight recipes: python benchmarks/prepare.py DIR

This step needs MXNet and GluonCV. The machine that runs the benchmarks needs only the files.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

import mxnet as mx

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from models import gluoncv_zoo
from models.calibrate import calibrate
from models.seeded_weights import Shapes, save_recipe

GLUONCV: dict[str, Shapes] = {
    "resnet50_v1b": {"data": (1, 3, 224, 224)},
    "yolo3_darknet53_coco": {"data": (1, 3, 416, 416)},
    "ssd_512_resnet50_v1_coco": {"data": (1, 3, 512, 512)},
    "mobilenetv2_1.0": {"data": (1, 3, 224, 224)},
    "deeplab_resnet50_citys": {"data": (1, 3, 480, 480)},
    "faster_rcnn_resnet50_v1b_voc": {"data": (1, 3, 600, 800)},
    "r2plus1d_resnet18_kinetics400": {"data": (1, 3, 16, 112, 112)},
}
CHECKPOINTS: dict[str, Shapes] = {
    "arcface_r100": {"data": (1, 3, 112, 112)},
    "retinaface_r50": {"data": (1, 3, 640, 640)},
    "gluonnlp_bert_qa": {"data0": (1, 384), "data1": (1, 384), "data2": (1,)},
}
FAMILIES = Path(__file__).with_name("families.json")
FAMILY_CHECKPOINTS: dict[str, Shapes] = {"lstm_ptb": {"data": (60, 1), "softmax_label": (60, 1)}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--checkpoints",
        type=Path,
        metavar="DIR",
        help=f"holds a folder with a *-symbol.json for each of {', '.join(CHECKPOINTS)}; "
        "the trained checkpoint retinaface_mnet25/; and a photo of one face, grace_hopper.jpg",
    )
    parser.add_argument(
        "--families",
        action="store_true",
        help=f"write one small model of each family instead, and {', '.join(FAMILY_CHECKPOINTS)}",
    )
    options = parser.parse_args()
    models, checkpoints = GLUONCV, CHECKPOINTS
    if options.families:
        models, checkpoints = json.loads(FAMILIES.read_text()), FAMILY_CHECKPOINTS
    files = {}
    for name in checkpoints if options.checkpoints else ():
        found = list((options.checkpoints / name).glob("*-symbol.json"))
        if len(found) != 1:
            parser.error(f"{options.checkpoints / name} must hold exactly one *-symbol.json")
        files[name] = found[0]

    options.folder.mkdir(parents=True, exist_ok=True)
    for name in (*models, *files):
        if name in files:
            symbol = mx.sym.load(str(files[name]))
            recipe = calibrate(symbol, checkpoints[name])
        else:
            symbol, recipe = gluoncv_zoo.seeded(name, models[name])
        symbol.save(str(options.folder / f"{name}-symbol.json"))
        path = options.folder / f"{name}.npz"
        save_recipe(recipe, path)
        print(f"{path}  {path.stat().st_size // 1000} kB", flush=True)
    if files and not options.families:
        for path in (options.checkpoints / "retinaface_mnet25").iterdir():
            shutil.copyfile(path, options.folder / path.name)
        shutil.copyfile(options.checkpoints / "grace_hopper.jpg", options.folder / "face.jpg")
    if not files:
        print(f"Left out, for want of --checkpoints: {', '.join(checkpoints)}")


if __name__ == "__main__":
    main()
