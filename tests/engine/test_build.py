import fcntl
import logging
import os
import signal
import struct
import termios
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrt.engine.build import Timings, aim_at, build_plan
from mxtrt.engine.cache import Cache, content_key
from mxtrt.engine.library import describe, logger, tensorrt
from mxtrt.engine.plans import looks_like_plan
from mxtrt.engine.progress import Progress
from mxtrt.errors import BuildError, InputError
from mxtrt.shapes import parse_shapes
from tests.engine.graphs import DYNAMIC, RELU, model, needs_rtx, python, start_python

pytestmark = needs_rtx

UNKNOWN = "g (float[2] x) => (float[2] y) { y = Unheard(x) }"
NMS = """g (float[1,9,4] b, float[1,1,9] s) => (int64[?,3] y) <int64[1] k = {5}> {
    y = NonMaxSuppression(b, s, k) }"""


def build(text, shapes=None, **options):
    return build_plan(model(text).SerializeToString(), parse_shapes(shapes), label="net", **options)


@pytest.mark.parametrize("workspace", [None, 1 << 20, 1 << 50, 1 << 70])
def test_any_workspace_builds(workspace):
    assert looks_like_plan(build(RELU, workspace=workspace))


@pytest.mark.parametrize("workspace", [0, -1, 1.5, "1G"])
def test_a_workspace_that_is_no_size(workspace):
    with pytest.raises(InputError, match="workspace="):
        build(RELU, workspace=workspace)


def test_ranges():
    assert looks_like_plan(build(DYNAMIC, {"x": ((1, 8), 3), "z": (2, 5)}))
    with pytest.raises(InputError, match=r"no range: 'x' \(\?x3\), 'z' \(2x\?\)"):
        build(DYNAMIC)
    for wrong in [(1, 4), (1, (3, 4)), (1, 3, 1)]:
        with pytest.raises(InputError, match=r"shapes\['x'\] is .* takes \?x3"):
            build(DYNAMIC, {"x": wrong, "z": (2, 5)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (UNKNOWN, r"could not parse net\n  node 'layer0/Unheard' (.|\n)*no such operator"),
        ("g (float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }", r"layer0/Add.*\n.*broad"),
        (NMS, r"could not build net\n.*layer0/NonMaxSuppression(.|\n)*Standard TensorRT"),
        ("g (float[2] x) => () { y = Relu(x) }", "net has no outputs"),
        ("g (float[6] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }", "input 's'"),
    ],
)
def test_errors_arrive_in_the_exception_and_are_not_printed(text, message, capfd):
    with pytest.raises(BuildError, match=message):
        build(text)
    assert capfd.readouterr() == ("", "")


def test_threads_get_their_own_plans_and_errors():
    with ThreadPoolExecutor(4) as pool:
        good, unknown, nms, good_too = (pool.submit(build, t) for t in (RELU, UNKNOWN, NMS, RELU))
    assert looks_like_plan(good.result()) and looks_like_plan(good_too.result())
    assert "Unheard" in str(unknown.exception()) and "NonMax" not in str(unknown.exception())
    assert "NonMax" in str(nms.exception()) and "Unheard" not in str(nms.exception())


def test_ctrl_c_returns_at_once_and_stops_the_build(caplog):
    """TensorRT is held inside one of its log calls until the caller has the interrupt."""
    caplog.set_level(logging.DEBUG, "mxtrt.engine")
    build(RELU)
    whole, interrupted, builders = len(caplog.records), threading.Event(), []
    caplog.clear()

    def press(record):
        if not builders and "building net" in caplog.text:
            builders.append(threading.current_thread())
            signal.raise_signal(signal.SIGINT)
            interrupted.wait(60)
        return True

    source = logging.getLogger("mxtrt.engine.library")
    source.addFilter(press)
    try:
        with pytest.raises(KeyboardInterrupt):
            build(RELU)
        assert builders[0].is_alive()
    finally:
        interrupted.set()
        source.removeFilter(press)
    builders[0].join()
    assert len(caplog.records) < whole
    assert looks_like_plan(build(RELU))


WATCH = """
import sys
from mxtrt.engine import progress
from mxtrt.engine.build import build_plan
from tests.engine.graphs import RELU, model
progress.QUIET_SECONDS = float(sys.argv[1])
build_plan(model(RELU).SerializeToString(), {}, label="net")
"""


@pytest.mark.parametrize(("quiet_seconds", "shown"), [(0, True), (600, False)])
def test_a_terminal_shows_a_bar_for_a_long_build_only(quiet_seconds, shown):
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    assert start_python(WATCH, quiet_seconds, stdout=None, stderr=terminal).wait() == 0
    os.write(terminal, b"end")
    assert (b"Building net" in os.read(screen, 1 << 16)) == shown
    os.close(screen)
    os.close(terminal)


def test_a_log_gets_no_bar():
    assert python(WATCH, 0) == ""


@given(st.recursive(st.just([]), lambda inner: st.lists(inner, min_size=1, max_size=4)))
def test_nested_phases_rise_to_one(tree):
    phases, seen = Progress(), []

    def walk(name, parent, steps):
        phases.start(name, parent, len(steps))
        for step, inner in enumerate(steps):
            walk(f"{name}.{step}", name, inner)
            phases.step(name, step)
            seen.append(phases.fraction)

    walk("root", None, [tree, tree])
    assert seen == sorted(seen)
    assert [seen[len(seen) // 2 - 1], seen[-1]] == pytest.approx([0.5, 1])


def new_config():
    return tensorrt().Builder(logger()).create_builder_config()


@pytest.mark.parametrize(
    ("capability", "targets"), [((7, 5), ["SM75"]), ((8, 9), []), ((9, 0), []), (None, [])]
)
def test_turing_is_asked_for_by_name(capability, targets):
    config = new_config()
    aim_at(config, capability)
    chosen = map(config.get_compute_capability, range(config.num_compute_capabilities))
    assert [target.name for target in chosen] == targets


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_unusable_timings_are_replaced(tmp_path):
    cache, key, config = Cache(tmp_path), content_key("timing cache", describe()), new_config()
    cache.put(key, {}, {"timings": b"from another GPU"})
    Timings(config, cache).save()
    assert cache.get(key)[1]["timings"] == bytes(config.get_timing_cache().serialize())
