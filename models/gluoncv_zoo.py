"""Build any model of GluonCV's zoo, with its trained weights or with none."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import mxnet as mx
import numpy as np
from gluoncv.model_zoo import action_recognition, model_zoo

from models.calibrate import calibrate
from models.seeded_weights import Recipe, Shapes

CUSTOM_CLASSES = ("first", "second", "third")  # for builders that leave the classes to the user

# Their builders work only with a trained backbone, so the classes are called directly.
FRAME_MODELS = {
    "actionrec_resnetv1b": action_recognition.actionrec_resnetv1b.ActionRecResNetV1b,
    "actionrec_vgg16": action_recognition.actionrec_vgg16.ActionRecVGG16,
    "actionrec_inceptionv1": action_recognition.actionrec_inceptionv1.ActionRecInceptionV1,
    "actionrec_inceptionv3": action_recognition.actionrec_inceptionv3.ActionRecInceptionV3,
}

# What GluonCV's own pyramid Mask R-CNNs use; the custom builder has no defaults for these.
PYRAMID = {
    "min_stage": 2,
    "max_stage": 6,
    "strides": (4, 8, 16, 32, 64),
    "roi_size": (7, 7),
    "base_size": 16,
    "scales": (2, 4, 8, 16, 32),
    "alloc_size": (384, 384),
    "rpn_test_post_nms": 1000,
    "target_roi_scale": 2,
}


def build(name: str, pretrained: bool) -> mx.gluon.HybridBlock:
    """The model `name`. Nothing is downloaded unless `pretrained`."""
    if name not in model_zoo.get_model_list():
        raise ValueError(f"GluonCV has no model called {name!r}; see its get_model_list()")
    if name.endswith("_int8"):
        raise ValueError(f"{name} is quantised for Intel's CPUs; use {name.removesuffix('_int8')}")
    if pretrained and "custom" in name:
        raise ValueError(f"{name} is a template, and has no trained weights; seed them")
    # A fresh name manager gives the same names however many models came before.
    with mx.name.NameManager():
        return model_zoo.get_model(name, pretrained=True) if pretrained else _untrained(name)


def input_names(net: mx.gluon.HybridBlock) -> list[str]:
    """The names that Gluon's own export gives the inputs."""
    _, *arguments = inspect.signature(net.hybrid_forward).parameters.values()
    count = sum(
        argument.default is argument.empty
        and argument.kind is argument.POSITIONAL_OR_KEYWORD
        and not isinstance(getattr(net, argument.name, None), mx.gluon.Parameter)
        for argument in arguments
    )
    return ["data"] if count == 1 else [f"data{index}" for index in range(count)]


def trace(net: mx.gluon.HybridBlock) -> mx.sym.Symbol:
    """The inference graph. It needs no weights and no pass."""
    with mx.name.NameManager():
        return mx.sym.Group(list(_flatten(net(*map(mx.sym.var, input_names(net))))))


def seeded(
    name: str, shapes: Shapes, sample_shapes: Shapes | None = None
) -> tuple[mx.sym.Symbol, Recipe]:
    """The graph of the model `name`, and a recipe for its weights."""
    net = build(name, pretrained=False)
    constants = {
        key: parameter.value.asnumpy()
        for key, parameter in net.collect_params().items()
        if isinstance(parameter, mx.gluon.Constant)
    }
    if set(shapes) != set(input_names(net)):
        raise ValueError(f"{name} needs a shape for each of: {', '.join(input_names(net))}")
    symbol = trace(net)
    return symbol, calibrate(symbol, shapes, constants, sample_shapes=sample_shapes)


def set_weights(net: mx.gluon.HybridBlock, weights: dict[str, np.ndarray]) -> None:
    """Give `net` these weights. Any that the inference graph does not read become zeros."""
    for name, parameter in net.collect_params().items():
        if name in weights:
            parameter.shape = weights[name].shape
        parameter.initialize(mx.init.Zero(), force_reinit=True)
        if name in weights:
            parameter.set_data(mx.nd.array(weights[name]))


def _untrained(name: str) -> mx.gluon.HybridBlock:
    builder = model_zoo._models[name]
    accepted = inspect.signature(builder).parameters
    if kind := FRAME_MODELS.get(builder.__module__.rpartition(".")[2]):
        depth = [int(digits) for digits in re.findall(r"^resnet(\d+)", name)]
        return kind(*depth, nclass=accepted["nclass"].default, pretrained_base=False)

    options: dict[str, Any] = {
        key: False for key in ("pretrained_base", "use_kinetics_pretrain") if key in accepted
    }
    if "classes" in accepted and accepted["classes"].default is inspect.Parameter.empty:
        options["classes"] = CUSTOM_CLASSES
    if "num_fpn_filters" in accepted:
        options.update(PYRAMID)
    try:  # many builders pass this on without naming it, and a few then refuse it
        return builder(**{"pretrained": False, "pretrained_base": False, **options})
    except (TypeError, Warning):
        return builder(pretrained=False, **options)


def _flatten(outputs: Any) -> Iterator[mx.sym.Symbol]:
    if isinstance(outputs, mx.sym.Symbol):
        yield outputs
    else:
        for output in outputs:
            yield from _flatten(output)
