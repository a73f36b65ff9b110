import pytest

from mxtrt.errors import InputError
from mxtrt.tools.charts import bar_chart
from mxtrt.tools.timing import Timing, time_interleaved


class Bench:
    """Functions that move a clock of their own, and note their calls."""

    def __init__(self):
        self.now, self.calls = 0.0, []

    def taking(self, name, seconds):
        def function(index):
            self.calls.append(f"{name}{index}")
            self.now += seconds(index)

        return function

    def time(self, functions, **options):
        return time_interleaved(functions, clock=lambda: self.now, **options)


def test_functions_take_turns_after_a_warm_up():
    bench = Bench()
    bench.time({n: bench.taking(n, lambda _: 1) for n in "ab"}, calls=3, turn=2, warmup=1)
    assert " ".join(bench.calls) == "a0 b0 a0 a1 b0 b1 a2 b2"


def test_median_and_p99():
    bench = Bench()
    timing = bench.time({"a": bench.taking("a", lambda index: index / 1000)}, calls=101)["a"]
    assert (timing.median_ms, timing.p99_ms, timing.calls) == pytest.approx((50, 99, 101))


def test_the_time_limit_ends_a_whole_round():
    bench = Bench()
    timings = bench.time({n: bench.taking(n, lambda _: 1) for n in "ab"}, turn=2, seconds=5)
    assert [timing.calls for timing in timings.values()] == [4, 4]


def test_a_chart_shows_names_as_text(tmp_path):
    pytest.importorskip("matplotlib")
    panels = {"<b>": {r"$\nonsense$": Timing(1.25, 2, 9)}, "other": {"b": Timing(250, 300, 9)}}
    bar_chart(panels, tmp_path / "chart.svg", title="t", columns=2)
    text = (tmp_path / "chart.svg").read_text()
    assert all(part in text for part in (r"$\nonsense$", "&lt;b&gt;", "1.25"))


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.png"):
        bar_chart({"": {"a": Timing(1, 1, 1)}}, tmp_path / "chart.txt", title="t")
