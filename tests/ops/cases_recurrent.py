from tests.ops.harness import Input, Weight, case, uniform

FEATURES, SIZE = 3, 4
GATES = {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}


def rnn(mode, steps=(5, 5), layers=1, directions=1, projection=None, outputs=True, **attrs):
    """`steps` are the two lengths tried. Where they differ, ONNX's own operator is used too."""
    count, width = layers * directions, projection or SIZE
    inputs = [FEATURES] * directions + [width * directions] * (count - directions)
    total = sum(GATES[mode] * SIZE * (n + width + 2) + (projection or 0) * SIZE for n in inputs)
    widths = [width, SIZE] if mode == "lstm" else [width]
    if projection:
        attrs["projection_size"] = projection
    return case(
        "RNN",
        Input((steps[0], 2, FEATURES), (steps[1], 3, FEATURES)),
        Weight((total,), uniform(-0.6, 0.6)),
        *(Input((count, 2, w), (count, 3, w)) for w in widths),
        slots=1 + len(widths) * outputs,
        mode=mode,
        state_size=SIZE,
        num_layers=layers,
        bidirectional=directions == 2,
        state_outputs=outputs,
        **attrs,
    )


CASES = [
    rnn("lstm", layers=2, outputs=False, p=0.5),
    rnn("lstm", (4, 7), layers=2, directions=2),
    rnn("lstm", directions=2, projection=2, since=10700),
    rnn("gru"),
    rnn("gru", (4, 7), layers=2, directions=2),
    rnn("rnn_relu", (4, 7), directions=2),
    rnn("rnn_tanh", (4, 7), layers=2),
]
