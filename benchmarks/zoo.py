"""Check GluonCV's models: each converts with no fallback, agrees with MXNet and builds in TensorRT.

LIST is JSON, as in {"resnet18_v1": {"data": [1, 3, 224, 224]}}. Each model runs in a process of its
own and adds one line to RESULTS. A second run takes up the models that have not passed yet.
"""

import argparse
import json
import multiprocessing
import re
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from math import prod
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.agreement import TOLERANCE, build, engine_count, error_against_mxnet
from models.seeded_weights import Shapes
from mxtrt.engine.library import describe
from mxtrt.graph.sources import read_source

Result = dict[str, Any]

LARGE_INPUT = 500_000  # elements; a larger input is compared at half its height and width
TABLE = re.compile(r"(?<=<!-- zoo -->\n).*(?=<!-- /zoo -->)", re.DOTALL)
# The first pattern that a name matches gives its family.
FAMILIES = {
    "SSD": r"^ssd_",
    "YOLOv3": r"^yolo",
    "CenterNet": r"^center_net",
    "Mask R-CNN": r"mask_rcnn",
    "Faster R-CNN": r"rcnn",
    "Segmentation": r"^(fcn|psp|deeplab|icnet|fastscnn|danet)_|^hrnet.*_s$",
    "Depth": r"^monodepth",
    "Pose": r"pose_",
    "Tracking": r"^siamrpn",
    "Video": r"kinetics|ucf101|hmdb51|sthsth|_custom$",
    "Classification": r"",
}


def check(name: str, shapes: Shapes) -> Result:
    """What became of one model. `stage` is the step that it got to."""
    import mxnet as mx

    from models import gluoncv_zoo

    result: Result = {"passed": False, "stage": "seed"}
    try:
        sample = halved(shapes)
        try:
            symbol, recipe = gluoncv_zoo.seeded(name, shapes, sample)
        except (ValueError, mx.MXNetError):  # the architecture is tied to its input's size
            sample = shapes
            symbol, recipe = gluoncv_zoo.seeded(name, shapes)
        graph = read_source(symbol, recipe.weights()).graph

        result.update(stage="compare", compared_at=sample)
        # Calibration saw the input of seed 0.
        result["error"] = error_against_mxnet(graph, recipe.inputs(1, sample))
        assert result["error"] <= TOLERANCE, f"the error is above {TOLERANCE}"

        result.update(stage="build", mxnet=mx.__version__, tensorrt=describe())
        result.update(engines=engine_count(build(graph, shapes)), passed=True)
    except Exception as error:
        result["problem"] = f"{type(error).__name__}: {error}"
    return result


def halved(shapes: Shapes) -> Shapes:
    """Large inputs at half their height and width, rounded up to multiples of 32."""
    return {
        name: [*shape[:-2], *(-(-side // 64) * 32 for side in shape[-2:])]
        if prod(shape) > LARGE_INPUT
        else shape
        for name, shape in shapes.items()
    }


def family(name: str) -> str:
    return next(key for key, pattern in FAMILIES.items() if re.search(pattern, name))


def varied_first(names: list[str]) -> list[str]:
    """One model of every architecture, then a second of each, and so on."""
    seen: Counter[tuple[str, ...]] = Counter()
    turns = {}
    for name in names:
        kind = (family(name), *re.findall(r"^[a-z]+|dcn|fpn|nl|resnest", name))
        turns[name] = seen[kind]
        seen[kind] += 1
    return sorted(names, key=turns.__getitem__)


def read_results(path: Path) -> dict[str, Result]:
    """The latest result of each model."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {result["name"]: result for result in map(json.loads, lines)}


def sweep(models: dict[str, Shapes], path: Path) -> None:
    from models import gluoncv_zoo  # noqa: F401  Imported once here, for all the forks.

    passed = {name for name, result in read_results(path).items() if result["passed"]}
    for name in varied_first([name for name in models if name not in passed]):
        start = time.monotonic()
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            try:
                result = process.submit(check, name, models[name]).result()
            except BrokenProcessPool:
                result = {"passed": False, "problem": "the process crashed or ran out of memory"}
        seconds = round(time.monotonic() - start, 1)
        with path.open("a") as file:
            line = {"name": name, "shapes": models[name], **result, "seconds": seconds}
            print(json.dumps(line), file=file)
        print(f"{name}: {result.get('problem', 'passed')} ({seconds} s)", flush=True)


def table(names: list[str], results: dict[str, Result]) -> str:
    """The results by family, as Markdown."""
    groups = defaultdict(list)
    for name in names:
        groups[family(name)].append(name)
    lines = [
        "| Family | Models | Passed | Failed | Not run | Compared at half size | Largest error |",
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    for title, members in [*sorted(groups.items()), ("**All**", names)]:
        ran = [results[name] for name in members if name in results]
        good = [result for result in ran if result["passed"]]
        small = sum(result["compared_at"] != result["shapes"] for result in good)
        errors = [result["error"] for result in ran if "error" in result]
        counts = len(members), len(good), len(ran) - len(good), len(members) - len(ran), small
        cells = [title, *map(str, counts), f"{max(errors):.0e}" if errors else ""]
        lines.append(f"| {' | '.join(cells)} |")
    ran = [results[name] for name in names if name in results]
    tools = {f"MXNet {r['mxnet']} and {r['tensorrt']}" for r in ran if r["passed"]}
    lines += [f"\nRun with {versions}." for versions in sorted(tools)]
    if failed := [f"`{result['name']}`" for result in ran if not result["passed"]]:
        lines.append(f"\nFailed: {', '.join(failed)}.")
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path, metavar="LIST")
    parser.add_argument("results", type=Path, metavar="RESULTS")
    parser.add_argument(
        "--table", type=Path, metavar="PAGE", help="run nothing; rewrite the table in this page"
    )
    options = parser.parse_args()
    models = json.loads(options.list.read_text())
    if options.table and not TABLE.search(options.table.read_text()):
        parser.error(f"{options.table} needs the lines <!-- zoo --> and <!-- /zoo -->")
    if not options.table:
        sweep(models, options.results)
    results = read_results(options.results)
    text = table(list(models), results)
    if options.table:
        options.table.write_text(TABLE.sub(lambda _: text, options.table.read_text()))
    print(text)
    return int(not all(name in results and results[name]["passed"] for name in models))


if __name__ == "__main__":
    sys.exit(main())
