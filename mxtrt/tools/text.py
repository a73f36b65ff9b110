"""Results as text: strict JSON, and aligned rows."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any


def to_json(value: Any, indent: int | None = None) -> str:
    """JSON of dataclasses, named tuples and plain data. NaN and the infinities become null."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def headed(rows: Mapping[str, Sequence[str]]) -> str:
    """Each heading that has lines, with its lines beside it."""
    width = max(map(len, rows)) + 2
    return "\n".join(
        f"{'' if index else heading:{width}}{line}"
        for heading, lines in rows.items()
        for index, line in enumerate(lines)
    )


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, (list, tuple)) else value
