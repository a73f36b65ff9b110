"""The fused RNN operator: LSTM, GRU and plain recurrent layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Dim, Unsupported
from mxtrt.export.values import Value
from mxtrt.ops.registry import lowering

Mode = Literal["lstm", "gru", "rnn_relu", "rnn_tanh"]

# MXNet's gates in the order in which ONNX wants them.
_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn_relu": (0,), "rnn_tanh": (0,)}
# Unrolled steps can be captured in a CUDA graph, but each one lengthens the build.
_MAX_UNROLLED = 128


@dataclass(frozen=True)
class _Cell:
    """The weights of one direction of one layer."""

    mode: Mode
    input_weight: Value
    state_weight: Value
    projection: Value | None
    input_bias: Value
    state_bias: Value


@lowering("RNN", ignores=["p", "lstm_state_clip_nan"])
def rnn(
    g: Builder,
    data: Value,
    parameters: Value,
    *states: Value,
    mode: Mode,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    use_sequence_length: bool = False,
) -> list[Value]:
    """`data` is (steps, batch, features). `states` are the hidden state and an LSTM's cell."""
    if use_sequence_length:
        raise Unsupported("use_sequence_length=True is not supported")
    if lstm_state_clip_min is not None or lstm_state_clip_max is not None:
        raise Unsupported("lstm_state_clip_min and lstm_state_clip_max are not supported")
    if data.rank != 3:
        raise ValueError("the data must have 3 dimensions: step, batch and feature")
    if min(state_size, num_layers) < 1 or (projection_size and mode != "lstm"):
        raise ValueError("it needs a state_size and num_layers, and only an LSTM can project")
    steps, batch, features = data.shape
    directions, width = 1 + bidirectional, projection_size or state_size
    count, widths = num_layers * directions, [width, state_size] if mode == "lstm" else [width]
    if len(states) != len(widths):
        raise ValueError(f"mode={mode} takes {len(widths)} state inputs")
    initial = [_initial(g, state, count, batch, w) for state, w in zip(states, widths)]

    inputs = [int(features)] * directions + [width * directions] * (count - directions)
    cells = _unpack(g, parameters, mode, inputs, state_size, projection_size)
    unroll = projection_size or not g.loops or (isinstance(steps, int) and steps <= _MAX_UNROLLED)
    run = _unrolled if unroll else _looped
    x, finals = data, []
    for first in range(0, count, directions):
        outputs = []
        for index in range(first, first + directions):
            start = [g.slice(state, 0, index, index + 1) for state in initial]
            output, *final = run(g, cells[index], x, start, backward=index > first)
            outputs.append(output)
            finals.append(final)
        x = g.concat(outputs, 2)
    return [x, *(g.concat(parts, 0) for parts in zip(*finals))] if state_outputs else [x]


def _initial(g: Builder, state: Value, count: int, batch: Dim, width: int) -> Value:
    """A state with a batch of 1, which is what MXNet's "0, to be inferred" becomes, is shared."""
    fits = state.rank == 3 and state.shape[::2] == (count, width)
    if fits and isinstance(given := state.shape[1], int):
        fits = given == 1 or given == int(batch)
    if not fits:
        raise ValueError(f"a state must have the shape {(count, batch, width)}")
    return g.expand(state, [count, batch, width])


def _unpack(
    g: Builder, packed: Value, mode: Mode, inputs: Sequence[int], size: int, projected: int | None
) -> list[_Cell]:
    """`packed` holds the matrices of every cell, and after them the biases of every cell."""
    rows = len(_GATES[mode]) * size
    shapes: list[tuple[int, ...]] = []
    for columns in inputs:
        shapes += [(rows, columns), (rows, projected or size), (projected or 0, size)]
    shapes += [(rows,)] * (2 * len(inputs))
    ends = list(accumulate(map(math.prod, shapes)))
    packed = g.weight(packed, ends[-1:])
    parts = [
        g.reshape(g.slice(packed, 0, end - math.prod(shape), end), shape)
        for shape, end in zip(shapes, ends)
    ]
    matrices, biases = parts[: 3 * len(inputs)], parts[3 * len(inputs) :]
    return [
        _Cell(mode, w, r, projection if projected else None, w_bias, r_bias)
        for w, r, projection, w_bias, r_bias in zip(
            matrices[::3], matrices[1::3], matrices[2::3], biases[::2], biases[1::2]
        )
    ]


def _unrolled(
    g: Builder, cell: _Cell, x: Value, start: Sequence[Value], backward: bool
) -> list[Value]:
    """The output of every step, then the final states. Each state has a first axis of 1."""
    driven = g.MatMul(x, g.transpose(cell.input_weight, [1, 0])) + cell.input_bias
    states = [g.Squeeze(state, [0]) for state in start]
    order = -1 if backward else 1
    outputs = []
    for step in range(int(x.shape[0]))[::order]:
        states = _step(g, cell, g.Gather(driven, step, axis=0), states)
        outputs.append(g.unsqueeze(states[0], 0))
    return [g.concat(outputs[::order], 0), *(g.unsqueeze(state, 0) for state in states)]


def _step(g: Builder, cell: _Cell, driven: Value, states: Sequence[Value]) -> list[Value]:
    """The next states. `driven` is what this step's input adds to the gates."""
    recurrent = g.Gemm(states[0], cell.state_weight, cell.state_bias, transB=1)
    if cell.mode == "lstm":
        admit, keep, candidate, show = _gates(g, cell, driven + recurrent, 1)
        memory = g.Sigmoid(keep) * states[1] + g.Sigmoid(admit) * g.Tanh(candidate)
        hidden = g.Sigmoid(show) * g.Tanh(memory)
        return [g.Gemm(hidden, cell.projection, transB=1) if cell.projection else hidden, memory]
    if cell.mode == "gru":
        new, old = _gates(g, cell, driven, 1), _gates(g, cell, recurrent, 1)
        reset, keep = g.Sigmoid(new[0] + old[0]), g.Sigmoid(new[1] + old[1])
        candidate = g.Tanh(new[2] + reset * old[2])
        return [candidate + keep * (states[0] - candidate)]
    return [g.op(_activation(cell), driven + recurrent)]


def _looped(
    g: Builder, cell: _Cell, x: Value, start: Sequence[Value], backward: bool
) -> list[Value]:
    """As `_unrolled`, with ONNX's own operator."""

    def reordered(weight: Value) -> Value:
        gates = _gates(g, cell, weight, 0)
        return g.unsqueeze(g.concat([gates[gate] for gate in _GATES[cell.mode]], 0), 0)

    kind = {"lstm": "LSTM", "gru": "GRU"}.get(cell.mode, "RNN")
    output, *final = g.op(
        kind,
        x,
        reordered(cell.input_weight),
        reordered(cell.state_weight),
        g.concat([reordered(cell.input_bias), reordered(cell.state_bias)], 1),
        None,
        *start,
        outputs=1 + len(start),
        hidden_size=cell.state_weight.shape[1],
        direction="reverse" if backward else "forward",
        linear_before_reset=1 if kind == "GRU" else None,
        activations=[_activation(cell)] if kind == "RNN" else None,
    )
    return [g.Squeeze(output, [1]), *final]


def _gates(g: Builder, cell: _Cell, x: Value, axis: int) -> list[Value]:
    count = len(_GATES[cell.mode])
    size = x.shape[axis] // count
    return [g.slice(x, axis, gate * size, (gate + 1) * size) for gate in range(count)]


def _activation(cell: _Cell) -> str:
    return "Relu" if cell.mode == "rnn_relu" else "Tanh"
