"""Proves that a network treats the samples of a batch independently, where it can."""

from mxtrt.export.dims import Term, product
from mxtrt.export.values import Network, Op, Value
from mxtrt.program import KERNELS

BATCH = Term(1, ("batch",))

# Whatever these two kinds do along the batch axis changes its size, which is then no longer BATCH.
_BROADCASTING = {
    *("Abs", "Add", "And", "Cast", "Ceil", "Clip", "Concat", "Cos", "Div", "Elu", "Equal", "Erf"),
    *("Exp", "Floor", "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity"),
    *("LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or"),
    *("Pow", "PRelu", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Sign", "Sin", "Softplus"),
    *("Softsign", "Sqrt", "Sub", "Sum", "Tanh", "Where", "Expand", "Split", "Tile"),
}
_MOVING_AXES = {
    *("ArgMax", "ArgMin", "ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin"),
    *("ReduceProd", "ReduceSum", "ReduceSumSquare", "Squeeze", "Transpose", "Unsqueeze"),
}
# These never mix their first axis.
_BATCH_FIRST = {
    *("AveragePool", "Conv", "ConvTranspose", "DepthToSpace", "GlobalAveragePool", "GlobalMaxPool"),
    *("GridSample", "InstanceNormalization", "LRN", "MaxPool", "Resize", "SpaceToDepth", *KERNELS),
}
# These mix one axis, by default the one given here.
_ALONG = {"Softmax": -1, "LogSoftmax": -1, "LpNormalization": -1, "GatherElements": 0}
_TAKES_SIZES = {"Reshape", "Expand", "Resize"}


def treats_samples_apart(network: Network) -> bool:
    """`network` must have BATCH as the first size of every input, and no other dynamic size."""
    sizes: set[Value] = set()  # values computed from the batch size
    for op in network.ops:
        from_sizes = sizes.intersection(op.operands)
        only_sizes = all(value in sizes or value.const is not None for value in op.operands)
        if op.kind == "Shape" or (from_sizes and only_sizes and op.outputs[0].is_static):
            sizes.update(op.outputs)
            continue
        if from_sizes and (op.kind not in _TAKES_SIZES or op.operands[0] in sizes):
            return False
        is_batched = from_sizes or not all(value.is_static for value in op.operands)
        if is_batched and (None in map(_axis, op.outputs) or not _keeps_apart(op)):
            return False
    return all(_axis(value) == 0 for value in network.outputs.values())


def _axis(value: Value) -> int | None:
    """The batch axis, if the value has exactly one and no other size depends on it."""
    dynamic = [extent for extent in value.extents if isinstance(extent, Term)]
    return value.extents.index(BATCH) if dynamic == [BATCH] else None


def _keeps_apart(op: Op) -> bool:
    first, result = op.operands[0], op.outputs[0]
    before, after = _axis(first), _axis(result)
    if op.kind in ("MatMul", "Gemm") and after is not None:
        if after < result.rank - 2:
            return _lines_up(op)
        return before == after and all(value.is_static for value in op.operands[1:])
    if op.kind in _BATCH_FIRST:
        return before == after == 0 and all(_axis(v) in (0, None) for v in op.operands)
    if op.kind in _ALONG:
        axis = op.attrs.get("axis", _ALONG[op.kind]) % first.rank
        return before == after != axis and _lines_up(op)
    if op.kind in ("Reshape", "Flatten"):
        return before is not None and product(first.shape[:before]) == product(result.shape[:after])
    if op.kind == "LayerNormalization":
        return after is not None and after < op.attrs.get("axis", -1) % first.rank
    if op.kind == "Gather":
        return before is None or (
            op.operands[1].is_static and before != op.attrs.get("axis", 0) % first.rank
        )
    if op.kind == "Slice":
        axes = op.inputs[3].const if len(op.inputs) > 3 and op.inputs[3] else None
        return axes is not None and before not in axes % first.rank
    if op.kind == "Pad":
        pads = op.operands[1].const
        return pads is not None and not pads.reshape(2, -1)[:, before].any()
    return op.kind in _MOVING_AXES or (op.kind in _BROADCASTING and _lines_up(op))


def _lines_up(op: Op) -> bool:
    """Whether all batch axes meet, so that none is broadcast against an axis of its own length."""
    batched = [value for value in (*op.operands, *op.outputs) if BATCH in value.extents]
    return len({value.extents[::-1].index(BATCH) for value in batched}) == 1
