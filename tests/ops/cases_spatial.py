from dataclasses import replace

from mxtrt.graph.core import Graph, call, variable
from tests.ops.harness import Case, Input, Weight, case, uniform

IMAGE = Input((1, 4, 5, 7), (2, 4, 8, 6))
FINER = Input((1, 4, 10, 14), (2, 4, 16, 12))
SMALL = Input((1, 2, 3, 4), (2, 2, 5, 3))
THETA = Input((1, 6), (2, 6), uniform(-1, 1))
RESIZE = "_contrib_BilinearResize2D"
NEAREST = {"sample_type": "nearest"}


def feature_pyramid():
    coarse, fine = variable("coarse"), variable("fine")
    enlarged = call("UpSampling", "up", coarse, scale=2, num_args=1, **NEAREST)
    total = call("elemwise_add", "sum", call("Crop", "crop", enlarged, fine, num_args=2), fine)
    return Case(
        "UpSampling-Crop-add",
        Graph((total,), ("sum",)),
        {"coarse": (1, 4, 5, 7), "fine": (1, 4, 9, 13)},
        {"coarse": (2, 4, 6, 4), "fine": (2, 4, 12, 7)},
    )


CASES = [
    feature_pyramid(),
    case("UpSampling", IMAGE, scale=3, num_args=1, workspace=512, **NEAREST),
    case("UpSampling", IMAGE, FINER, scale=4, num_args=2, **NEAREST),
    case("UpSampling", IMAGE, FINER, scale=2, num_args=2, multi_input_mode="sum", **NEAREST),
    *(
        case(
            "UpSampling",
            IMAGE,
            Weight((4, 1, kernel, kernel)),
            scale=scale,
            sample_type="bilinear",
            num_filter=4,
            num_args=2,
        )
        for scale, kernel in [(2, 4), (3, 5)]
    ),
    case(RESIZE, Input((1, 3, 2, 2), (2, 3, 7, 3)), height=5, width=5),
    case(RESIZE, IMAGE, height=1, width=11, align_corners=False, since=10600),
    case(RESIZE, IMAGE, SMALL, mode="like", align_corners=False, since=10600),
    case(RESIZE, IMAGE, scale_height=1.5, scale_width=0.5),
    case(RESIZE, replace(IMAGE, resized=(2, 4, 5, 7)), scale_height=1.4, scale_width=0.3),
    case(RESIZE, IMAGE, scale_height=2, scale_width=0.5, mode="odd_scale"),
    case(RESIZE, IMAGE, mode="to_even_up"),
    case(RESIZE, IMAGE, mode="to_odd_down"),
    case("Crop", IMAGE, h_w=(3, 4), offset=(2, 1), num_args=1),
    case("Crop", IMAGE, SMALL, center_crop=True, num_args=2),
    case("Pad", IMAGE, mode="constant", pad_width=(0, 0, 0, 0, 1, 0, 2, 3), constant_value=-1.5),
    case("Pad", IMAGE, mode="reflect", pad_width=(0, 0, 0, 0, 1, 4, 2, 0)),
    case(
        "pad",
        Input((1, 2, 3, 4, 5), (2, 2, 4, 3, 2)),
        mode="edge",
        pad_width=(0, 0, 0, 0, 1, 2, 0, 1, 3, 0),
    ),
    case("BilinearSampler", IMAGE, replace(SMALL, draw=uniform(-1.3, 1.3))),
    case("GridGenerator", THETA, transform_type="affine", target_shape=(3, 5)),
    case("GridGenerator", SMALL, transform_type="warp"),
    case(
        "SpatialTransformer",
        IMAGE,
        THETA,
        transform_type="affine",
        sampler_type="bilinear",
        target_shape=(4, 6),
    ),
]
