"""Every row of the operator tables, which are the `CASES` of the cases_*.py files beside this."""

import importlib
from pathlib import Path

import pytest

from mxtrt.ops.registry import LOWERINGS, canonical
from tests.ops.harness import check

CASES = [
    case
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
    for case in importlib.import_module(f"tests.ops.{path.stem}").CASES
]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@every_case
def test_agrees_with_mxnet(case):
    check(case)


def test_every_operator_has_a_row():
    covered = {canonical(node) for case in CASES for node in case.graph.nodes}
    public = {entry.names[0] for name, entry in LOWERINGS.items() if "_mxtrt_" not in name}
    assert public - covered == set()
