"""Our kernels give exactly what their portable forms give."""

import numpy as np
import pytest

from mxtrt.compiler import Converted, assemble, plan_builder
from mxtrt.dispatch.build import start_runner
from mxtrt.dispatch.target import choose_target
from mxtrt.engine.cache import open_cache
from mxtrt.export.builder import Builder
from mxtrt.export.primitives import NO_BOX, select, suppress
from mxtrt.export.values import Network

pytestmark = pytest.mark.gpu


def assert_both_forms_agree(primitive, arrays):
    g = Builder()
    inputs = {f"in{i}": g.input(array.dtype, array.shape) for i, array in enumerate(arrays)}
    outputs = {f"out{i}": value for i, value in enumerate(primitive(g, list(inputs.values())))}
    converted = Converted(Network(g, inputs, outputs), {}, [], [], [])
    kernel, portable = (
        start_runner(assemble(converted, build), choose_target(ctx, "auto"), open_cache(True), "")
        for build, ctx in [(plan_builder(), "cuda:0"), (None, "cpu")]
    )
    wanted = portable.run(arrays)
    for _ in range(2):  # a run must leave its scratch memory ready for the next
        for got, want in zip(kernel.run(arrays), wanted):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("shapes", "count", "floor"),
    [
        ([(1, 1)], 1, None),
        ([(700, 9)], 3, None),
        ([(3, 50)], 400, 0.5),
        ([(2, 8192)], 256, None),
        ([(2, 8193)], 257, 0.0),
        ([(2, 300_000)], 100, None),
        ([(2, 30_000)], 6000, 0.1),
        ([(1, 5000)], 5000, None),
        ([(2, 20_000)], 400, 2.0),
        ([(3, 507, 80), (3, 2028, 80), (3, 8112, 80)], 400, 0.999),
        ([(2, 507, 3), (2, 2028, 3)], 400, -0.5),
    ],
)
@pytest.mark.parametrize("levels", [3, 1000, 2**24], ids=["all ties", "some ties", "no ties"])
def test_select(shapes, count, floor, levels):
    rng = np.random.default_rng(0)
    blocks = [(rng.integers(-levels, levels + 1, s) / levels).astype("float32") for s in shapes]
    assert_both_forms_agree(lambda g, values: select(g, values, count, floor), blocks)


def test_select_passes_over_nan_and_orders_infinities():
    scores = np.array([[np.nan, 1, -np.inf, np.inf, -0.0, 0.0, -1, -np.nan]], "float32")
    assert_both_forms_agree(lambda g, values: select(g, values, 8, -2.0), [scores])


@pytest.mark.parametrize(
    ("rows", "length", "count", "groups"),
    [
        (1, 1, 1, 1),
        (3, 31, 31, 1),
        (2, 33, 40, 2),
        (5, 400, 100, 20),
        (80, 300, 300, 1),
        (1, 6000, 1000, 1),
    ],
)
@pytest.mark.parametrize("threshold", [0.0, 0.45, 0.9])
def test_suppress(rows, length, count, groups, threshold):
    rng = np.random.default_rng(0)
    corner = rng.integers(0, 60, (rows, length, 2))
    boxes = np.concatenate([corner, corner + rng.integers(-2, 30, corner.shape)], 2) * 0.1
    ids = np.where(
        rng.random((rows, length)) < 0.2, NO_BOX, rng.integers(0, groups, (rows, length))
    )
    ids[1::3] = NO_BOX
    arrays = [boxes.astype("float32"), ids.astype("int32")]
    assert_both_forms_agree(lambda g, values: [suppress(g, *values, threshold, count)], arrays)
