"""Print the tables of docs/performance.md: python -m benchmarks.summary RESULTS [--chart FILE]"""

import argparse
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.plan import BATCHES, MODELS, ON_HOST, OVERHEAD, ROWS, Row
from mxtrt.tools.charts import bar_chart
from mxtrt.tools.timing import Timing

Results = dict[Row, dict[str, Any]]

OURS, ON_GPU, RANGED = "mxtrt", "mxtrt, data on the GPU", "mxtrt with ranges, data on the GPU"
# Each heading, with the way that it times and the way that it is compared with.
RATIOS = {
    "`model(x)` against TensorRT by hand": (OURS, "by hand"),
    "`model(x)` against the expert's pipeline": (OURS, "expert"),
    "Data on the GPU, against `torch.compile`": (ON_GPU, "torch.compile"),
    "Data on the GPU, against cuDNN operator by operator": (ON_GPU, "cuDNN"),
    "`model.map` of single images, against the by-hand loop": ("mxtrt map", "by hand"),
    "An engine for a range, against one for the shape": (RANGED, ON_GPU),
}
TABLES = {
    "NumPy to NumPy": [OURS, "by hand", "expert"],
    "Data on the GPU": [ON_GPU, "bare graph", "torch.compile", "cuDNN", RANGED],
    "Other ways in": [
        "mxtrt map",
        "mxtrt, uint8 images",
        "mxtrt forward",
        "mxtrt NDArray",
        "mxtrt DLPack",
        "mxtrt fp32",
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="RESULTS")
    parser.add_argument("--chart", type=Path, metavar="FILE")
    options = parser.parse_args()
    files = {row: options.folder / f"{row}.json" for row in ROWS}
    results = {row: json.loads(path.read_text()) for row, path in files.items() if path.exists()}
    if not results:
        parser.error(f"{options.folder} holds no results of benchmarks.run")

    _print_ratios({row: result for row, result in results.items() if row.model in MODELS})
    for title, ways in TABLES.items():
        print(f"### {title}\n")
        _print_rows(results, ways, _time)
    print("### A call over the bare graph, in microseconds\n")
    _print_overheads(results)
    print("### Errors\n")
    _print_rows(results, [OURS, "mxtrt fp32", "expert"], _error)
    for row, result in results.items():
        facts = {key: value for key, value in result.items() if not isinstance(value, dict | list)}
        print(row, facts)
    if options.chart:
        _draw(results, options.chart)


def _print_ratios(results: Results) -> None:
    lines = []
    for heading, ways in RATIOS.items():
        medians = {row: [r["times"].get(way) for way in ways] for row, r in results.items()}
        ratios = {
            row: b["median_ms"] / a["median_ms"] for row, (a, b) in medians.items() if a and b
        }
        if ratios:
            worst = min(ratios, key=ratios.__getitem__)
            lowest = f"{ratios[worst]:.2f}× ({worst.model}, batch {worst.batch})"  # noqa: RUF001
            lines.append([heading, len(ratios), f"{geometric_mean(ratios.values()):.2f}×", lowest])  # noqa: RUF001
    _print_table(["Speed-up", "Rows", "Geometric mean", "Worst row"], lines)


def _print_rows(results: Results, ways: list[str], cell: Callable[[dict, str], str]) -> None:
    cells = {row: [cell(result, way) for way in ways] for row, result in results.items()}
    lines = [[row.model, row.batch, *found] for row, found in cells.items() if any(found)]
    _print_table(["Model", "Batch", *ways], lines)


def _print_overheads(results: Results) -> None:
    found = {
        (row.model, row.batch): "{:.0f} ± {:.0f} ({:.0f} ± {:.0f})".format(
            *result[OVERHEAD], *result[ON_HOST]
        )
        for row, result in results.items()
    }
    lines = [
        [model, *(found.get((model, batch), "") for batch in BATCHES)]
        for model in dict.fromkeys(model for model, _ in found)
    ]
    _print_table(["Model", *(f"Batch {batch}" for batch in BATCHES)], lines)


def _time(result: dict[str, Any], way: str) -> str:
    timing = result["times"].get(way)
    return f"{timing['median_ms']:.3g} ({timing['p99_ms']:.3g})" if timing else ""


def _error(result: dict[str, Any], way: str) -> str:
    return f"{result['errors'][way]:.1e}" if way in result["errors"] else ""


def _print_table(headings: list[str], lines: Iterable[list[Any]]) -> None:
    for cells in (headings, ["---"] * len(headings), *lines):
        print("|", " | ".join(map(str, cells)), "|")
    print()


def _draw(results: Results, path: Path) -> None:
    panels = {
        f"{row.model}, batch {row.batch}": {
            way: Timing(**result["times"][way]) for way in (OURS, "expert", "by hand")
        }
        for row, result in results.items()
        if row.model in MODELS
    }
    first = next(iter(results.values()))
    title = f"fp16, NumPy to NumPy: {first['device']}, {first['library']}"
    bar_chart(panels, path, title=title, columns=3)


if __name__ == "__main__":
    main()
