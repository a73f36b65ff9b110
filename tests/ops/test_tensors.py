"""The tensor operators: random attributes against MXNet, old spellings, and refusals."""

import ctypes
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mxtrt.errors import GraphError, UnsupportedGraphError
from mxtrt.graph.core import Edge, call, variable
from mxtrt.graph.execute import import_mxnet, mxnet_problem
from mxtrt.ops.lower import StaticShapesOnly, extents_of, lower
from mxtrt.ops.registry import LOWERINGS
from mxtrt.shapes import parse_shapes
from tests.ops.cases_shapes import graph_of, upsampling
from tests.ops.harness import Case, Input, case, check, integers, run_onnx, to_onnx
from tests.ops.several import fixed, typed

FAMILIES = {"arithmetic", "casts", "creation", "indexing", "joining", "numpy_mode", "ordering"}
FAMILIES |= {"products", "reductions", "reshaping", "slicing", "unary"}
OURS = {
    name: entry
    for name, entry in LOWERINGS.items()
    if entry.function.__module__.rpartition(".")[2] in FAMILIES
}

needs_mxnet = pytest.mark.skipif(bool(mxnet_problem()), reason=str(mxnet_problem()))
shapes = st.lists(st.integers(1, 5), min_size=1, max_size=4).map(tuple)


def network_of(row):
    return lower(row.graph, extents_of(parse_shapes(row.ranges()))).network


def result(row):
    return run_onnx(to_onnx(row.graph, row.shapes), row.feeds())[0]


@st.composite
def reshapes(draw):
    """A shape, a larger one, and codes that fit both."""
    shape, resized, codes = [], [], []
    for code in draw(st.lists(st.sampled_from([0, -3, -4, None]), min_size=1, max_size=3)):
        sizes = [draw(st.integers(1, 3)) for _ in range(2 if code == -3 else 1)]
        factor = draw(st.integers(1, 3)) if code == -4 else 1
        shape += [size * factor for size in sizes]
        resized += [(size + (code is not None and draw(st.booleans()))) * factor for size in sizes]
        if code == -4:
            codes.append([-4, *draw(st.permutations([factor, -1]))])
        else:
            codes.append(sizes if code is None else [code])
    # Given a -1 after a -4, MXNet writes past the end of a buffer.
    splits = any(group[0] == -4 for group in codes)
    ending = draw(st.sampled_from([None, -2] if splits else [None, -1, -2]))
    if ending:
        codes[draw(st.integers(0, len(codes) - 1)) :] = [[ending]]
    return shape, resized, [code for group in codes for code in group]


@needs_mxnet
@given(reshapes(), st.booleans())
def test_reshape_codes(drawn, reverse):
    shape, resized, codes = (tuple(part[:: -1 if reverse else 1]) for part in drawn)
    check(case("Reshape", Input(shape, resized), shape=codes, reverse=reverse))


def test_reshape_infers_a_size_after_a_split():
    assert result(case("Reshape", Input((6, 2, 2)), shape=(-4, 2, -1, -1))).shape == (2, 3, 4)


@given(shapes, st.data())
def test_slice_follows_numpy(shape, data):
    """MXNet's slice is NumPy's wherever the result is not empty."""
    bound = st.none() | st.integers(-7, 7)
    step = st.sampled_from([None, 1, 2, 3, -1, -2, -3])
    cuts = [
        data.draw(st.builds(slice, bound, bound, step).filter(lambda cut, n=n: range(n)[cut]))
        for n in shape[: data.draw(st.integers(1, len(shape)))]
    ]
    begin, end, steps = zip(*((cut.start, cut.stop, cut.step) for cut in cuts))
    larger = tuple(size + 2 for size in shape)
    row = case("slice", Input(shape, larger), begin=begin, end=end, step=steps)
    static, dynamic = to_onnx(row.graph, row.shapes), to_onnx(row.graph, row.ranges())
    for model, resized in (static, False), (dynamic, False), (dynamic, True):
        feeds = row.feeds(resized)
        np.testing.assert_array_equal(run_onnx(model, feeds)[0], feeds["x0"][tuple(cuts)])
    # Some builds of MXNet fail on bounds that lie outside the tensor.
    inside = all(-n <= (i or 0) < n for cut, n in zip(cuts, shape) for i in (cut.start, cut.stop))
    if inside and not mxnet_problem():
        check(replace(row, resized={}))


@needs_mxnet
@given(shapes, st.data())
def test_slice_axis(shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    size = shape[axis]
    first = data.draw(st.integers(0, size - 1))
    stop = data.draw(st.integers(first + 1, size))
    begin = data.draw(st.sampled_from([first, first - size]))
    end = data.draw(st.sampled_from([stop, stop - size or None]))
    larger = tuple(n + 2 for n in shape)
    assume(range(size + 2)[begin:end])
    check(case("slice_axis", Input(shape, larger), axis=axis, begin=begin, end=end))


@needs_mxnet
@given(st.sampled_from(["sum", "mean", "max"]), shapes, st.booleans(), st.booleans(), st.data())
def test_reduction_axes(op, shape, keepdims, exclude, data):
    axes = data.draw(st.lists(st.sampled_from(range(len(shape))), unique=True))
    axis = tuple(axis - len(shape) * data.draw(st.booleans()) for axis in axes)
    operand = Input(shape, (shape[0] + 1, *shape[1:]), integers(-9, 9))
    check(case(op, operand, axis=axis, keepdims=keepdims, exclude=exclude))


@given(st.lists(st.floats(width=32, allow_nan=False), min_size=1, max_size=50))
def test_cast_to_float16_rounds_like_float16(numbers):
    values = np.array(numbers, "f4")
    with np.errstate(over="ignore"):
        expected = values.astype("f2").astype("f4")
    np.testing.assert_array_equal(result(case("Cast", fixed(values), dtype="float16")), expected)


def test_every_float16_survives_the_cast():
    values = np.arange(2**16, dtype="u2").view("f2").astype("f4")
    np.testing.assert_array_equal(result(case("Cast", fixed(values), dtype="float16")), values)


@needs_mxnet
def test_every_alias_and_attribute_of_mxnet_is_known():
    mx = import_mxnet()
    if not hasattr(mx.operator, "get_all_registered_operators"):
        pytest.skip("this release of MXNet does not list its operators")
    spellings = defaultdict(set)
    for name in mx.operator.get_all_registered_operators():
        handle = ctypes.c_void_p()
        mx.base._LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle))
        spellings[handle.value].add(name)
    # MXNet documents these with the attributes of another operator.
    misdocumented = {"_linspace"}
    missing = []
    for names in spellings.values():
        if known := sorted(names & OURS.keys()):
            entry = OURS[known[0]]
            missing += [n for n in names if n not in OURS and not n.startswith("_sparse_")]
            arguments = mx.operator.get_operator_arguments(known[0])
            missing += [
                f"{known[0]}.{key}"
                for key, kind in zip(arguments.names, arguments.types)
                if "NDArray" not in kind and not names & misdocumented
                if key not in entry.attributes and key not in entry.ignores
            ]
    assert missing == []


def test_scalars_take_the_type_of_the_tensor():
    pixels = fixed(np.array([0, 127, 255], "f4"))
    centered = call("_MinusScalar", "centered", variable("x0"), scalar=127.5)
    graph = graph_of(call("_MulScalar", "scaled", centered, scalar=0.0078125))
    row = replace(case("_copy", pixels), graph=graph)
    np.testing.assert_array_equal(result(row), np.array([-127.5, -0.5, 127.5], "f4") / 128)
    halved = result(typed(case("_div_scalar", pixels, scalar=-2.9), "int32"))
    assert (halved.dtype, halved.tolist()) == ("int32", [0, -63, -127])


def test_each_reader_of_a_split_gets_its_own_part():
    split = call("SliceChannel", "split", variable("x0"), num_outputs=3, squeeze_axis=True).node
    graph = graph_of(call("Concat", "out", Edge(split, 2), Edge(split, 0), dim=0, num_args=2))
    row = replace(case("_copy", fixed(np.array([[1, 2, 3], [4, 5, 6]], "f4"))), graph=graph)
    assert result(row).tolist() == [3, 6, 1, 4]


@pytest.mark.parametrize(
    ("op", "attrs"),
    [("take", {}), ("take", {"mode": "wrap"}), ("take", {"mode": "raise"}), ("gather_nd", {})],
)
def test_wild_indices_stay_in_bounds(op, attrs):
    table = fixed(np.array([10, 20, 30], "f4"))
    indices = fixed(np.array([[np.nan, np.inf, -np.inf, 1e30, -1e9, 3, -4]], "f4"))
    assert set(result(case(op, table, indices, **attrs)).flat) <= {10, 20, 30}


def test_gather_nd_counts_negative_indices_from_the_end():
    table, indices = np.arange(6, dtype="f4").reshape(2, 3), np.array([[-1, 0], [-3, -1]], "f4")
    assert result(case("gather_nd", fixed(table), fixed(indices))).tolist() == [3, 2]


def test_integer_division_by_zero_does_not_crash():
    row = case("_div", fixed(np.array([7, -7], "f4")), fixed(np.array([0, 2], "f4")))
    assert result(typed(row, "int32")).tolist() == [7, -3]


def test_repeating_both_sides_is_one_resize():
    assert [op.kind for op in network_of(upsampling()).ops] == ["Resize"]


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("Reshape", {"shape": (-1, 3, 4)}),
        ("Reshape", {"shape": (0, -3)}),
        ("Flatten", {}),
        ("tile", {"reps": (2, 1)}),
        ("slice", {"begin": (None, 1), "end": (None, 2)}),
        ("topk", {"k": 2}),
        ("argmax", {"axis": 1}),
    ],
)
def test_the_batch_keeps_its_identity(op, attrs):
    network = network_of(case(op, Input((2, 3, 4), (5, 3, 4)), **attrs))
    batch, *others = network.outputs["out0"].extents
    assert batch == network.inputs["x0"].extents[0]
    assert all(isinstance(size, int) for size in others)


def test_an_inferred_size_broadcasts_even_in_a_large_constant():
    state = call("_zeros", "state", shape=(0, 1 << 19))
    graph = graph_of(call("Concat", "joined", state, variable("x"), dim=1, num_args=2))
    network = network_of(Case("large", graph, {"x": (3, 2)}))
    assert network.outputs["out0"].shape == (3, (1 << 19) + 2)


MATRIX = Input((2, 6))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (case("elemwise_add", MATRIX, Input((2, 1))), "same size on axis 1"),
        (case("Concat", MATRIX, Input((1, 6)), dim=1), "same size on axis 0"),
        (case("Reshape", MATRIX, shape=(5, -1)), "cannot reshape"),
        (case("Reshape", MATRIX, shape=(-1, -1)), "only one size"),
        (case("Reshape", MATRIX, shape=(-3, -3)), "too few axes"),
        (case("Reshape", MATRIX, shape=(0, -4, 4, -1)), "cannot split"),
        (case("Reshape", MATRIX), "neither shape nor target_shape"),
        (case("SliceChannel", MATRIX, num_outputs=4), "cannot split"),
        (case("slice", MATRIX, begin=(0,), end=(1,), step=(0,)), "no step is 0"),
        (case("slice_axis", MATRIX, axis=1, begin=0, end=7), "does not lie within"),
        (case("slice_like", MATRIX, Input((3, 6))), "does not lie within"),
        (case("broadcast_to", MATRIX, shape=(4, 6)), "cannot broadcast"),
        (case("sum", MATRIX, axis=(1, 1)), "twice"),
        (case("sum", MATRIX, axis=3), "out of range"),
        (case("topk", MATRIX, k=7), "k=7"),
        (case("gather_nd", MATRIX, np.zeros((4, 1), "f4")), "too many"),
        (case("_arange", start=0, stop=1, step=0), "step"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_what_mxnet_rejects_is_an_error(row, cause):
    with pytest.raises(GraphError, match=cause) as caught:
        network_of(row)
    assert not isinstance(caught.value, UnsupportedGraphError)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (case("_arange", start=0, infer_range=True), "infer_range"),
        (case("_arange", start=0, stop=1e15), "over the limit"),
        (case("_zeros", shape=()), "nodes that follow"),
        (case("Cast", MATRIX, dtype="bfloat16"), "dtype=bfloat16"),
        (case("_np_sum", MATRIX, initial=1), "initial=1"),
        (typed(case("sort", MATRIX), "int64"), "int64"),
        (typed(case("dot", MATRIX, MATRIX, transpose_b=True), "int32"), "floats only"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_what_cannot_be_lowered_is_refused_by_name(row, cause):
    with pytest.raises(UnsupportedGraphError, match=cause):
        network_of(row)


@pytest.mark.parametrize("op", ["squeeze", "sort", "cumsum"])
def test_some_operators_need_a_fixed_size(op):
    with pytest.raises(StaticShapesOnly):
        network_of(case(op, Input((1, 3), (1, 5))))
