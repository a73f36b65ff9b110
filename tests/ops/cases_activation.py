from mxtrt.graph.core import Graph, call, variable
from tests.ops.harness import Case, Input, Weight, case, integers, uniform

IMAGE = Input((1, 2, 6, 5), (3, 2, 4, 7))
CUBE = Input((1, 4, 4, 4), (2, 4, 3, 5))
WIDE = Input((3, 40), (2, 9), uniform(-120, 120))


def masked_softmax():
    lengths = call("Cast", "whole", variable("lengths"), dtype="int32")
    result = call("softmax", "node", variable("data"), lengths, axis=1, use_length=True)
    return Case(
        "softmax-use_length",
        Graph((result,), ("out",)),
        {"data": (4, 5, 3), "lengths": (4, 3)},
        {"data": (2, 7, 3), "lengths": (2, 3)},
        {"lengths": integers(0, 6)},
        since=10600,
    )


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
    masked_softmax(),
    case("softmin", IMAGE, axis=-2, temperature=0.5),
    case("log_softmax", WIDE),
    case("log_softmax", IMAGE, axis=1, temperature=2.5),
    case("SoftmaxActivation", IMAGE),
    case("SoftmaxActivation", IMAGE, mode="channel"),
]
