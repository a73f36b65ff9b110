from tests.ops.harness import Input, Weight, case, integers
from tests.ops.variants import in_float64

# MXNet's own CPU deconvolution has no third dimension, and misplaces taps when it has both a
# stride and a dilation. Its wheels use oneDNN's from this release on.
ONEDNN = 10700
LINE = Input((2, 4, 9), (1, 4, 12))
IMAGE = Input((2, 4, 7, 9), (1, 4, 10, 6))
VOLUME = Input((1, 4, 4, 5, 6), (2, 4, 5, 7, 4))


def conv(data, kernel, filters=6, op="Convolution", **attrs):
    groups = attrs.get("num_group", 1)
    if op == "Deconvolution":
        weights = [Weight((4, filters // groups, *kernel))]
    else:
        weights = [Weight((filters, 4 // groups, *kernel))]
    if not attrs.get("no_bias", op == "Deconvolution"):
        weights.append(Weight((filters,)))
    return case(op, data, *weights, kernel=kernel, num_filter=filters, **attrs)


def deconv(data, kernel, filters=6, **attrs):
    return conv(data, kernel, filters, "Deconvolution", **attrs)


CASES = [
    conv(IMAGE, (3, 3), pad=(1, 1), workspace=512, cudnn_tune="off", layout="NCHW"),
    conv(IMAGE, (3, 2), stride=(2, 1), dilate=(1, 2), pad=(0, 2), num_group=2, no_bias=True),
    conv(IMAGE, (3, 3), 4, stride=(2, 2), pad=(1, 1), num_group=4),
    conv(IMAGE, (1, 1), op="Convolution_v1", stride=(), pad=(), layout=None),
    conv(LINE, (3,), stride=(2,), pad=(1,)),
    conv(VOLUME, (1, 3, 2), stride=(1, 2, 1), pad=(0, 1, 1)),
    conv(VOLUME, (2, 2, 2), dilate=(1, 2, 2), since=10900),
    case("Convolution", IMAGE, Input((6, 4, 3, 3)), Input((6,)), kernel=(3, 3), num_filter=6),
    case(  # cross-correlation, as trackers do it
        "Convolution",
        Input((1, 4, 7, 7)),
        Input((4, 1, 3, 3)),
        kernel=(3, 3),
        num_filter=4,
        num_group=4,
        no_bias=True,
    ),
    deconv(IMAGE, (4, 4), stride=(2, 2), pad=(1, 1), adj=(0, 0), target_shape=(0, 0)),
    deconv(IMAGE, (3, 3), stride=(2, 3), pad=(1, 0), adj=(1, 2), num_group=2, no_bias=False),
    deconv(IMAGE, (3, 2), stride=(2, 2), dilate=(2, 3), pad=(1, 1), since=ONEDNN),
    deconv(IMAGE, (3, 3), dilate=(2, 2)),
    in_float64(
        deconv(Input((2, 4, 5, 6), (1, 4, 5, 6)), (3, 3), stride=(2, 2), target_shape=(10, 11))
    ),
    deconv(LINE, (3,), stride=(2,), adj=(1,)),
    deconv(VOLUME, (2, 3, 3), stride=(2, 1, 2), pad=(0, 1, 1), since=ONEDNN),
    case(
        "FullyConnected",
        Input((2, 3, 2, 2), (5, 3, 2, 2)),
        Weight((7, 12)),
        Weight((7,)),
        num_hidden=7,
    ),
    case("FullyConnected", Input((2, 5), (3, 5)), Weight((5, 5)), num_hidden=5, no_bias=True),
    case(
        "FullyConnected",
        Input((2, 3, 5), (1, 6, 5)),
        Weight((5, 5)),
        Weight((5,)),
        num_hidden=5,
        flatten=False,
    ),
    case("FullyConnected", Input((2, 5)), Input((3, 5)), Input((3,)), num_hidden=3),
    case(
        "Embedding",
        Input((2, 9), (3, 4), integers(-2, 13)),
        Weight((10, 4)),
        input_dim=10,
        output_dim=4,
        dtype="float32",
        sparse_grad=False,
    ),
]
