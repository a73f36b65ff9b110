import re

import pytest

from models import demo
from mxtrt.vision import read_image


@pytest.mark.filterwarnings("ignore:.*running on the CPU because")
def test_the_demo_reports_and_draws(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    demo.main()
    printed = capsys.readouterr().out
    assert re.search(r"route +(cpu|tensorrt)", printed) and " ms (median" in printed
    found, present = re.search(r"Found (\d+) .* of (\d+) shapes", printed).groups()
    assert found == present
    assert read_image(tmp_path / "out" / "demo.png").shape == (demo.HEIGHT, demo.WIDTH, 3)
