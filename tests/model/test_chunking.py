"""Which chunks a batch from host memory is given. That needs no GPU."""

from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mxtrt
from mxtrt import compiler
from mxtrt.dispatch.chunking import chunk_size
from mxtrt.graph.core import variable
from tests.support import nets


def factory_of(graph):
    return mxtrt.accelerate(graph, ctx="cpu")._routes.current.factory


def chain(layers, filters=0):
    """Its result is a map with so many channels, or a few numbers."""
    net, x = nets.Net(), variable("data")
    for channels in [3] * (layers - 1) + [filters or 3]:
        x = net("relu", net.conv(x, 3, channels))
    return net.graph(x if filters else net("mean", x, axis=(2, 3)))


@cache
def chain_factory(layers, filters=0):
    return factory_of(chain(layers, filters))


def test_a_samples_load_is_its_layers_and_its_results():
    assert compiler.sample_load(chain(5), {"data": (3, 8, 6)}) == (5, 3 * 4)
    assert compiler.sample_load(chain(2, 7), {"data": (3, 8, 6)}) == (2, 7 * 8 * 6 * 4)


@pytest.mark.parametrize(
    ("layers", "filters", "batch", "chunk"),
    [
        (5, 0, 16, 0),
        (5, 0, 32, 16),
        (100, 0, 32, 0),
        (100, 0, 128, 64),
        (100, 0, 512, 128),
        (100, 19, 32, 16),  # large results are worth overlapping
    ],
)
def test_a_deep_network_gets_larger_chunks(layers, filters, batch, chunk):
    assert chunk_size(chain_factory(layers, filters), ((batch, 3, 112, 112),)) == chunk


@given(st.integers(1, 3000), st.integers(8, 1500))
def test_a_chunk_is_a_power_of_two_that_fits_twice(batch, side):
    shapes = ((batch, 3, side, side),)
    shallow, deep = (chunk_size(chain_factory(layers), shapes) for layers in (5, 100))
    for chunk in shallow, deep:
        assert chunk & (chunk - 1) == 0
        assert 2 * chunk <= batch
    assert deep >= shallow or not deep


def test_samples_that_mix_are_never_split():
    net = nets.Net()
    factory = factory_of(net.graph(net("softmax", variable("data"), axis=0)))
    assert chunk_size(factory, ((512, 3, 112, 112),)) == 0


def test_a_second_model_takes_the_load_from_the_cache(monkeypatch):
    shapes = ((256, 3, 112, 112),)
    assert chunk_size(factory_of(chain(9)), shapes) == 64
    monkeypatch.delattr(compiler, "sample_load")
    assert chunk_size(factory_of(chain(9)), shapes) == 64
