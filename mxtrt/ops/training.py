"""Operators that exist for training, as what they mean at inference."""

from typing import Literal

from mxtrt.export.builder import Builder
from mxtrt.export.dims import Unsupported
from mxtrt.export.values import Value
from mxtrt.ops.activation import softmax
from mxtrt.ops.registry import lowering
from mxtrt.ops.reshaping import flatten


@lowering(
    "SoftmaxOutput",
    "Softmax",
    ignores=[
        "grad_scale",
        "ignore_label",
        "use_ignore",
        "normalization",
        "out_grad",
        "smooth_alpha",
    ],
)
def softmax_output(
    g: Builder,
    data: Value,
    label: None = None,
    *,
    multi_output: bool = False,
    preserve_shape: bool = False,
) -> Value:
    if multi_output or preserve_shape:
        return softmax(g, data, axis=1 if multi_output else -1)
    return g.reshape_like(softmax(g, flatten(g, data)), data)


@lowering("LinearRegressionOutput", "MAERegressionOutput", ignores=["grad_scale"])
def regression_output(g: Builder, data: Value, label: None = None) -> Value:
    return data


@lowering("LogisticRegressionOutput", ignores=["grad_scale"])
def logistic_regression_output(g: Builder, data: Value, label: None = None) -> Value:
    return g.Sigmoid(data)


@lowering("SVMOutput", ignores=["margin", "regularization_coefficient", "use_linear"])
def svm_output(g: Builder, data: Value, label: None = None) -> Value:
    return data


@lowering("MakeLoss", "make_loss", ignores=["grad_scale", "valid_thresh", "normalization"])
def make_loss(g: Builder, data: Value) -> Value:
    return data


@lowering("IdentityAttachKLSparseReg", ignores=["sparseness_target", "penalty", "momentum"])
def identity_attach_kl_sparse_reg(g: Builder, data: Value, label: None = None) -> Value:
    """The second input is a moving average that, like a label, only the gradient reads."""
    return data


@lowering("Dropout", ignores=["axes", "cudnn_off"])
def dropout(
    g: Builder, data: Value, *, p: float = 0.5, mode: Literal["training", "always"] = "training"
) -> Value:
    if mode == "always" and p > 0:
        raise Unsupported("mode=always drops values at random during inference too")
    return data
