from tests.ops.harness import Input, Weight, case

ROWS = Input((2, 5))
MAPS = Input((2, 3, 4))

CASES = [
    case("SoftmaxOutput", ROWS, Weight((2,)), grad_scale=1, use_ignore=True, normalization="valid"),
    case("Softmax", MAPS, Weight((2, 3))),
    case("SoftmaxOutput", MAPS, Weight((2, 4)), multi_output=True),
    case("SoftmaxOutput", MAPS, Weight((2, 3)), preserve_shape=True),
    case("LinearRegressionOutput", ROWS, Weight((2, 5))),
    case("MAERegressionOutput", ROWS, Weight((2, 5)), grad_scale=2),
    case("LogisticRegressionOutput", ROWS, Weight((2, 5))),
    case("SVMOutput", ROWS, Weight((2,)), margin=2),
    case("MakeLoss", ROWS, grad_scale=0, normalization="valid"),
    case("IdentityAttachKLSparseReg", ROWS, Weight((5,)), penalty=0.1),
    case("Dropout", Input((2, 5), (3, 4)), p=0.3, axes=(), cudnn_off=False),
]
