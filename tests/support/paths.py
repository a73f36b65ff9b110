"""Where test data lives."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TINY_SYMBOL = ROOT / "models" / "tiny_yolo3-symbol.json"
TINY_PARAMS = ROOT / "models" / "tiny_yolo3-0000.params"

# Third-party checkpoints that may not be redistributed live outside the repository.
SHARED = Path(os.environ.get("MXTRT_TEST_DATA", ROOT.parent / "shared"))


def shared(relative):
    """A path in the third-party test data. Skips the test where it is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"third-party test data is absent: {relative} (set MXTRT_TEST_DATA)")
    return path
