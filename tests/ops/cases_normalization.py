import numpy as np

from tests.ops.harness import Input, Weight, case, uniform

IMAGE = Input((2, 4, 5, 6), (3, 4, 7, 3))
ROWS = Input((2, 4), (5, 4))
TOKENS = Input((2, 5, 4), (1, 7, 4))
AFFINE = Weight((4,)), Weight((4,))
STATISTICS = Weight((4,)), Weight((4,), uniform(0.01, 2))
LEARNED = {"fix_gamma": False, "eps": 1e-5}

CASES = [
    case("BatchNorm", IMAGE, np.full(4, 0.3, "float32"), Weight((4,)), *STATISTICS),
    case("BatchNorm", ROWS, *AFFINE, *STATISTICS, **LEARNED, momentum=0.9, use_global_stats=True),
    case("BatchNorm", TOKENS, *AFFINE, *STATISTICS, **LEARNED, axis=-1),
    case("BatchNorm", IMAGE, Input((4,)), Input((4,)), *STATISTICS, **LEARNED),
    case("BatchNorm_v1", IMAGE, *AFFINE, *STATISTICS, **LEARNED),
    case("_contrib_SyncBatchNorm", IMAGE, *AFFINE, *STATISTICS, **LEARNED, key="bn", ndev=1),
    case("_contrib_BatchNormWithReLU", IMAGE, *AFFINE, *STATISTICS, **LEARNED, since=10700),
    case("LayerNorm", TOKENS, *AFFINE),
    case("LayerNorm", IMAGE, *AFFINE, axis=1, eps=0.1),
    case("InstanceNorm", IMAGE, *AFFINE),
    case("InstanceNorm", Input((2, 4, 9), (1, 4, 5)), Input((4,)), Input((4,)), eps=0.1),
    case("GroupNorm", IMAGE, Weight((2,)), Weight((2,)), num_groups=2, since=10600),
    case("GroupNorm", IMAGE, *AFFINE, num_groups=4, eps=0.1, since=10600),
    case("L2Normalization", IMAGE),
    case("L2Normalization", IMAGE, mode="channel", eps=0.1),
    case("L2Normalization", IMAGE, mode="spatial"),
    case("LRN", IMAGE, nsize=3, alpha=0.5),
    case("LRN", Input((2, 20, 3, 4), (1, 20, 5, 2)), nsize=17, alpha=0.5, beta=0.6, knorm=1),
]
