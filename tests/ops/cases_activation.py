from tests.ops.harness import Input, Weight, case, integers, uniform

IMAGE = Input((1, 2, 6, 5), (3, 2, 4, 7))
CUBE = Input((1, 4, 4, 4), (2, 4, 3, 5))
WIDE = Input((3, 40), (2, 9), uniform(-120, 120))

CASES = [
    *(case("Activation", IMAGE, act_type=name) for name in ("relu", "sigmoid", "tanh", "softsign")),
    case("Activation", IMAGE, act_type="softrelu"),
    case("Activation", WIDE, act_type="softrelu"),
    case("LeakyReLU", IMAGE),
    case("LeakyReLU", IMAGE, act_type="elu", slope=0.7, lower_bound=0.125, upper_bound=0.334),
    *(case("LeakyReLU", IMAGE, act_type=name) for name in ("rrelu", "selu", "gelu")),
    case("LeakyReLU", CUBE, Weight((4,)), act_type="prelu"),
    case("LeakyReLU", CUBE, Weight((1,)), act_type="prelu"),
    case("LeakyReLU", Input((4, 4), (2, 4)), Weight((4,)), act_type="prelu"),
    case("hard_sigmoid", IMAGE, alpha=0.6, beta=0.4),
    case("softsign", IMAGE),
    case("softmax", WIDE),
    case("softmax", IMAGE, axis=1, temperature=2.5),
    case(
        "softmax",
        Input((4, 5, 3), (2, 7, 3)),
        Input((4, 3), (2, 3), integers(0, 6)),
        axis=1,
        use_length=True,
    ),
    case("softmin", IMAGE, axis=-2, temperature=0.5),
    case("log_softmax", WIDE),
    case("log_softmax", IMAGE, axis=1, temperature=2.5),
    case("SoftmaxActivation", IMAGE),
    case("SoftmaxActivation", IMAGE, mode="channel"),
]
