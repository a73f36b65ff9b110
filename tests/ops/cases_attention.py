from tests.ops.harness import Input, case

MATMUL = "_contrib_interleaved_matmul"
SELF = Input((5, 2, 24), (3, 3, 24))
MEMORY = Input((6, 2, 16), (4, 3, 16))

CASES = [
    case("_contrib_div_sqrt_dim", Input((2, 3, 8), (1, 3, 5))),
    case(f"{MATMUL}_selfatt_qk", SELF, heads=2, since=10700),
    case(f"{MATMUL}_selfatt_valatt", SELF, Input((4, 5, 5), (6, 3, 3)), heads=2, since=10700),
    case(f"{MATMUL}_encdec_qk", Input((5, 2, 8), (3, 3, 8)), MEMORY, heads=2, since=10700),
    case(f"{MATMUL}_encdec_valatt", MEMORY, Input((4, 5, 6), (6, 3, 4)), heads=2, since=10700),
]
