"""Real architectures with seeded weights that behave like trained ones.

`shapes` maps every input to its dimensions. Calibration is cached; each call gets its own arrays.
"""

import functools
from pathlib import Path

import pytest


def seeded_model(name, shapes, sample_shapes=None):
    """(symbol JSON text, {name: ndarray}) of a GluonCV model."""
    return _expand(_gluoncv(name, _frozen(shapes), _frozen(sample_shapes or {})))


def seeded_block(name, shapes, sample_shapes=None):
    """A new Gluon block, not hybridized, with the weights of `seeded_model`."""
    _, weights = seeded_model(name, shapes, sample_shapes)
    from models import gluoncv_zoo

    net = gluoncv_zoo.build(name, pretrained=False)
    gluoncv_zoo.set_weights(net, weights)
    return net


def seeded_symbol(path, shapes, sample_shapes=None):
    """(symbol JSON text, {name: ndarray}) of a symbol file that has no weights."""
    return _expand(_file(Path(path), _frozen(shapes), _frozen(sample_shapes or {})))


def seeded_inputs(path, shapes, seed=0):
    """{name: ndarray} that suit a symbol file: tokens, lengths, labels or pictures."""
    return _file(Path(path), _frozen(shapes), ())[1].inputs(seed)


@functools.cache
def _gluoncv(name, shapes, sample_shapes):
    pytest.importorskip("mxnet")
    pytest.importorskip("gluoncv")
    from models import gluoncv_zoo

    symbol, recipe = gluoncv_zoo.seeded(name, dict(shapes), dict(sample_shapes))
    return symbol.tojson(), recipe


@functools.cache
def _file(path, shapes, sample_shapes):
    mx = pytest.importorskip("mxnet")
    from models.calibrate import calibrate

    recipe = calibrate(mx.sym.load(str(path)), dict(shapes), sample_shapes=dict(sample_shapes))
    return path.read_text(), recipe


def _frozen(shapes):
    return tuple((name, tuple(dims)) for name, dims in shapes.items())


def _expand(cached):
    text, recipe = cached
    return text, recipe.weights()
