"""Write docs/operators.md from the table of lowerings: python docs/write_operators.py"""

import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from mxtrt.ops.registry import LOWERINGS, TRAINING_ONLY, Lowering

PAGE = Path(__file__).with_name("operators.md")
INTRODUCTION = """\
# Supported operators

<!-- Written by docs/write_operators.py. Run that instead of editing this page. -->

mxtrt converts these {count} MXNet operators, under {names} names, to standard ONNX. To see what a
given model needs, run `mxtrt inspect MODEL`.

- **Attributes** have MXNet's meaning and defaults. Where values are listed, only those convert.
- **Ignored** attributes cannot change a result at inference. Training hints such as `lr_mult` are
  ignored everywhere.
- Any other operator, attribute or value is never dropped. Its node runs in MXNet between TensorRT
  engines, with a warning. Without MXNet, one error lists every such node and the reason.
- These serve training only, so pass `outputs=` to name the predictions before them:
  {training}.

[Models](models.md) has the notes on detection operators.
"""


def page() -> str:
    families = defaultdict(list)
    for name, entry in sorted(LOWERINGS.items(), key=lambda item: item[0].lstrip("_").lower()):
        if name == entry.names[0] and not name.startswith("_mxtrt_"):
            families[entry.function.__module__].append(entry)
    entries = [entry for members in families.values() for entry in members]
    names = sum(len(entry.names) for entry in entries)
    lines = [INTRODUCTION.format(count=len(entries), names=names, training=_code(TRAINING_ONLY))]
    for module, members in sorted(families.items()):
        title = (sys.modules[module].__doc__ or module).split(".")[0].split(":")[0]
        lines += [f"## {title}\n", "| Operator | Also called | Attributes | Ignored |"]
        lines += ["| --- | --- | --- | --- |", *map(_row, members), ""]
    return "\n".join(lines)


def _row(entry: Lowering) -> str:
    attributes = ", ".join(
        f"`{name}` ({', '.join(values)})" if (values := _values(kind)) else f"`{name}`"
        for name, kind in entry.attributes.items()
        if not name.startswith("_")
    )
    cells = _code(entry.names[:1]), _code(entry.names[1:]), attributes, _code(sorted(entry.ignores))
    return f"| {' | '.join(cells)} |"


def _values(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [value for part in get_args(kind) for value in _values(part)]


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    PAGE.write_text(page())
