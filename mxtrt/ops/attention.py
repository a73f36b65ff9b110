"""The fused operators of transformer models.

Their inputs are (steps, batch, features), where the features hold, head by head, that head's
query, key and value, or those of them that the operator takes.
"""

import math

from mxtrt.export.builder import Builder
from mxtrt.export.values import FLOAT, Value
from mxtrt.ops.registry import lowering


@lowering("_contrib_div_sqrt_dim")
def div_sqrt_dim(g: Builder, data: Value) -> Value:
    size = data.shape[-1]
    return data / (math.sqrt(size) if isinstance(size, int) else g.Sqrt(g.tensor(size, FLOAT)))


@lowering("_contrib_interleaved_matmul_selfatt_qk")
def self_attention_scores(g: Builder, queries_keys_values: Value, *, heads: int) -> Value:
    queries, keys, _ = _projections(g, queries_keys_values, heads, 3)
    return _scores(g, queries, keys)


@lowering("_contrib_interleaved_matmul_selfatt_valatt")
def self_attention_values(
    g: Builder, queries_keys_values: Value, attention: Value, *, heads: int
) -> Value:
    return _attend(g, attention, _projections(g, queries_keys_values, heads, 3)[2])


@lowering("_contrib_interleaved_matmul_encdec_qk")
def cross_attention_scores(g: Builder, queries: Value, keys_values: Value, *, heads: int) -> Value:
    keys, _ = _projections(g, keys_values, heads, 2)
    return _scores(g, _projections(g, queries, heads, 1)[0], keys)


@lowering("_contrib_interleaved_matmul_encdec_valatt")
def cross_attention_values(
    g: Builder, keys_values: Value, attention: Value, *, heads: int
) -> Value:
    return _attend(g, attention, _projections(g, keys_values, heads, 2)[1])


def _projections(g: Builder, x: Value, heads: int, count: int) -> list[Value]:
    """The `count` interleaved parts of `x`, each as (batch, heads, steps, depth)."""
    if x.rank != 3 or heads < 1 or int(x.shape[2]) % (heads * count):
        raise ValueError(f"the input must be (steps, batch, {count} * {heads} heads * depth)")
    steps, batch, features = x.shape
    depth = features // (heads * count)
    by_head = g.transpose(g.reshape(x, [steps, batch, heads, count * depth]), [1, 2, 0, 3])
    return [g.slice(by_head, 3, part * depth, (part + 1) * depth) for part in range(count)]


def _scores(g: Builder, queries: Value, keys: Value) -> Value:
    batch, heads, steps, _ = queries.shape
    scores = g.MatMul(div_sqrt_dim(g, queries), g.transpose(keys, [0, 1, 3, 2]))
    return g.reshape(scores, [batch * heads, steps, keys.shape[2]])


def _attend(g: Builder, attention: Value, values: Value) -> Value:
    batch, heads, sources, depth = values.shape
    steps = attention.shape[1]
    mixed = g.MatMul(g.reshape(attention, [batch, heads, steps, sources]), values)
    return g.reshape(g.transpose(mixed, [2, 0, 1, 3]), [steps, batch, heads * depth])
