from tests.ops.harness import Input, case, uniform
from tests.ops.variants import in_float64

LINE = Input((2, 3, 9), (1, 3, 14))
IMAGE = Input((2, 3, 8, 8), (1, 3, 11, 6))
VOLUME = Input((1, 2, 4, 5, 6), (2, 2, 5, 8, 5))
NEGATIVE = Input(IMAGE.shape, IMAGE.resized, uniform(-2, -1))
ADAPTIVE = "_contrib_AdaptiveAvgPooling2D"
HALVE = {"kernel": (3, 3), "stride": (2, 2)}
FULL = {**HALVE, "pooling_convention": "full"}

CASES = [
    case("Pooling", NEGATIVE, **HALVE, pad=(1, 1)),
    case("Pooling", NEGATIVE, **FULL),
    case("Pooling", NEGATIVE, **FULL, pad=(1, 1)),
    case("Pooling", IMAGE, kernel=(3, 2), pad=(1, 1), pool_type="avg"),
    case("Pooling", IMAGE, **HALVE, pad=(1, 1), pool_type="avg", count_include_pad=False),
    case("Pooling", IMAGE, **FULL, pool_type="avg"),
    case("Pooling", IMAGE, **FULL, pad=(1, 1), pool_type="avg"),
    case("Pooling", IMAGE, **FULL, pad=(1, 1), pool_type="avg", count_include_pad=False),
    case(  # the last windows are all padding
        "Pooling",
        Input((1, 2, 5, 5), (2, 2, 6, 7)),
        kernel=(2, 2),
        stride=(2, 2),
        pad=(1, 1),
        pool_type="avg",
        pooling_convention="full",
        count_include_pad=False,
    ),
    case(  # as they would be here at an odd size
        "Pooling",
        Input((1, 2, 4, 6), (2, 2, 8, 4), uniform(-2, -1)),
        kernel=(2, 2),
        stride=(2, 2),
        pad=(1, 1),
        pooling_convention="full",
    ),
    case("Pooling", IMAGE, **FULL, pad=(1, 0), pool_type="sum"),
    case("Pooling", IMAGE, **HALVE, pool_type="lp", p_value=2),
    case("Pooling", NEGATIVE, **HALVE, pool_type="lp", p_value=3),
    case("Pooling", IMAGE, global_pool=True, kernel=(7, 7), pad=(1, 1), pool_type="avg"),
    case("Pooling", VOLUME, global_pool=True),
    case("Pooling", LINE, global_pool=True, pool_type="sum"),
    in_float64(
        case("Pooling", LINE, kernel=(4,), stride=(3,), pad=(0, 0, 0), pooling_convention="same")
    ),
    case("Pooling", VOLUME, kernel=(2, 3, 3), stride=(1, 2, 2), pad=(0, 1, 1), pool_type="avg"),
    case("Pooling", VOLUME, kernel=(2, 2, 2), stride=(2, 2, 2), pooling_convention="full"),
    case("Pooling", Input((2, 7, 8, 3), (1, 6, 5, 3)), **HALVE, layout="NHWC"),
    case("Pooling_v1", NEGATIVE, **FULL, pad=(1, 1)),
    case("Pooling_v1", IMAGE, **FULL, pad=(1, 1), pool_type="avg"),
    case("Pooling_v1", IMAGE, global_pool=True, pool_type="sum"),
    case(ADAPTIVE, IMAGE),
    case(ADAPTIVE, IMAGE, output_size=2),
    case(ADAPTIVE, IMAGE, output_size=(3, 10)),
]
