"""Export a GluonCV model as NAME-symbol.json and NAME-0000.params."""

import argparse
import re
import sys
import zipfile
from pathlib import Path

import mxnet as mx

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from models import gluoncv_zoo
from models.seeded_weights import Shapes


def parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    match = re.fullmatch(r"(?:(\w+)=)?([1-9]\d*(?:x[1-9]\d*)*)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not like data=1x3x224x224")
    return match[1] or "data", tuple(map(int, match[2].split("x")))


def trained(name: str) -> tuple[mx.sym.Symbol, dict[str, mx.nd.NDArray]]:
    try:
        net = gluoncv_zoo.build(name, pretrained=True)
    except (OSError, RuntimeError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"could not download the trained weights of {name} ({error}). Check the network, "
            "or set MXNET_GLUON_REPO to a mirror. --random gives seeded weights with no download"
        ) from error
    symbol = gluoncv_zoo.trace(net)
    used = set(symbol.list_inputs())
    return symbol, {key: value.data() for key, value in net.collect_params().items() if key in used}


def seeded(name: str, shapes: Shapes) -> tuple[mx.sym.Symbol, dict[str, mx.nd.NDArray]]:
    try:
        symbol, recipe = gluoncv_zoo.seeded(name, shapes)
    except mx.MXNetError as error:
        reason = str(error).strip().splitlines()[0]
        raise ValueError(f"{name} does not run at {shapes} ({reason}); see --shape") from error
    return symbol, {key: mx.nd.array(value) for key, value in recipe.weights().items()}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", metavar="NAME", help="such as yolo3_darknet53_coco")
    parser.add_argument("--random", action="store_true", help="seeded weights, with no download")
    parser.add_argument(
        "--shape",
        type=parse_shape,
        action="append",
        help="an input that --random calibrates on (default: data=1x3x224x224)",
    )
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent, metavar="DIR")
    options = parser.parse_args(arguments)
    if options.shape and not options.random:
        parser.error("--shape is only for --random; an exported symbol holds no input size")

    name, shapes = options.name, dict(options.shape or [("data", (1, 3, 224, 224))])
    try:
        symbol, weights = seeded(name, shapes) if options.random else trained(name)
    except ValueError as error:
        sys.exit(f"error: {error}")

    auxiliary = set(symbol.list_auxiliary_states())
    options.output.mkdir(parents=True, exist_ok=True)
    prefix = options.output / name
    mx.model.save_checkpoint(
        str(prefix),
        0,
        symbol,
        {key: value for key, value in weights.items() if key not in auxiliary},
        {key: value for key, value in weights.items() if key in auxiliary},
    )
    print(f"{prefix}-symbol.json\n{prefix}-0000.params")


if __name__ == "__main__":
    main()
