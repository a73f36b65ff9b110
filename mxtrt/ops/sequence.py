"""Operators on batches of sequences that differ in length."""

from mxtrt.export.builder import Builder
from mxtrt.export.values import INT32, Value
from mxtrt.ops.registry import lowering
from mxtrt.ops.windows import along


@lowering("SequenceMask")
def sequence_mask(
    g: Builder,
    data: Value,
    sequence_length: Value | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0.0,
    axis: int = 0,
) -> Value:
    lengths = _lengths(g, data, sequence_length, use_sequence_length, axis)
    return g.Where(_steps(g, data, axis) < lengths, data, value) if lengths else data


@lowering("SequenceLast")
def sequence_last(
    g: Builder,
    data: Value,
    sequence_length: Value | None = None,
    *,
    use_sequence_length: bool = False,
    axis: int = 0,
) -> Value:
    lengths = _lengths(g, data, sequence_length, use_sequence_length, axis)
    if lengths is None:
        return g.Gather(data, data.shape[axis] - 1, axis=axis)
    return g.Squeeze(_take_steps(g, data, lengths - 1, axis), [axis])


@lowering("SequenceReverse")
def sequence_reverse(
    g: Builder,
    data: Value,
    sequence_length: Value | None = None,
    *,
    use_sequence_length: bool = False,
    axis: int = 0,
) -> Value:
    if axis != 0:
        raise ValueError("only axis 0 can be reversed")
    lengths = _lengths(g, data, sequence_length, use_sequence_length, axis)
    if lengths is None:
        return g.Slice(data, [-1], [-(2**31) + 1], [0], [-1], shape=data.shape)
    steps = _steps(g, data, axis)
    return _take_steps(g, data, g.Where(steps < lengths, lengths - 1 - steps, steps), axis)


def _lengths(g: Builder, data: Value, lengths: Value | None, used: bool, axis: int) -> Value | None:
    """The lengths shaped to broadcast along the batch axis, or None where they are not used."""
    if axis not in (0, 1) or data.rank < 2:
        raise ValueError("steps and batch must be the first two axes of the data, in either order")
    if not used:
        return None
    if lengths is None or lengths.rank != 1:
        raise ValueError("use_sequence_length needs an input with one length for each sequence")
    return along(g, g.reshape(g.cast(lengths, INT32), [data.shape[1 - axis]]), data, 1 - axis)


def _steps(g: Builder, data: Value, axis: int) -> Value:
    return along(g, g.arange(data.shape[axis], INT32), data, axis)


def _take_steps(g: Builder, data: Value, steps: Value, axis: int) -> Value:
    """Each sequence at its own `steps`. A step outside the data reads the nearest one."""
    shape = list(data.shape)
    steps = g.Min(g.Max(steps, 0), shape[axis] - 1)
    shape[axis] = steps.shape[axis]
    return g.GatherElements(data, g.expand(steps, shape), axis=axis)
