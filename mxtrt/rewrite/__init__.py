"""Passes that keep a model's meaning and make it faster, in the order they run."""

from collections.abc import Callable
from typing import TypeVar

from mxtrt.export.values import Network
from mxtrt.graph.core import Graph
from mxtrt.rewrite.flatten_pixels import flatten_pixels
from mxtrt.rewrite.fold_input_scales import fold_input_scales
from mxtrt.rewrite.fold_scales import fold_scales
from mxtrt.rewrite.fold_stride import fold_stride
from mxtrt.rewrite.keep_rounding import keep_rounding
from mxtrt.rewrite.merge_branches import merge_branches
from mxtrt.rewrite.merge_heads import merge_heads
from mxtrt.rewrite.pair_columns import pair_columns
from mxtrt.rewrite.pool_in_place import pool_in_place
from mxtrt.rewrite.select_first import select_first
from mxtrt.rewrite.shrink_dilations import shrink_dilations
from mxtrt.rewrite.split_sums import split_sums
from mxtrt.rewrite.stop_early import stop_early
from mxtrt.rewrite.transpose_convolutions import transpose_convolutions
from mxtrt.rewrite.unfold_strides import unfold_strides
from mxtrt.rewrite.widen_channels import widen_channels
from mxtrt.rewrite.widen_groups import widen_groups

T = TypeVar("T")

# A pass returns its argument itself where it finds nothing to do.
GRAPH_PASSES: list[Callable[[Graph], Graph]] = [stop_early, select_first]
NETWORK_PASSES: list[Callable[[Network], Network]] = [
    fold_scales,
    fold_input_scales,
    fold_stride,
    merge_heads,
    widen_channels,
    keep_rounding,
]
# For each engine that TensorRT-RTX builds on Hopper, once its precision is set.
HOPPER_PASSES: list[Callable[[Network], Network]] = [
    merge_branches,
    widen_groups,
    flatten_pixels,
    split_sums,
    pool_in_place,
    pair_columns,
    shrink_dilations,
    unfold_strides,
    transpose_convolutions,
]


def apply(passes: list[Callable[[T], T]], model: T) -> tuple[T, list[str]]:
    """The rewritten model, and the first line of the docstring of each pass that changed it."""
    changes = []
    for rewrite in passes:
        before, model = model, rewrite(model)
        if model is not before:
            changes.append((rewrite.__doc__ or rewrite.__name__).splitlines()[0].rstrip("."))
    return model, changes
