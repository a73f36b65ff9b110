import json
from typing import NamedTuple

import pytest

from mxtrt.cli import main


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_refuse)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder. A string is split at spaces, a path is not."""
    monkeypatch.chdir(tmp_path)

    def run(*parts, status=0):
        words = [w for part in parts for w in (part.split() if type(part) is str else [str(part)])]
        result = Result(main(words), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run
