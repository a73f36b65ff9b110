"""Chooses the chunks in which a batch from host memory runs, so that copying and computing overlap.

The choice rests on sizes alone. One made by timing would give other bits from run to run.
"""

import math

import numpy as np

from mxtrt.dispatch.build import Factory
from mxtrt.shapes import Shapes

CHUNKS = 4  # about so many to a batch
CHUNK_BYTES = 2 << 20, 64 << 20  # of input: less leaves the GPU idle, and more overlaps too little
# Each further chunk starts every layer again, which takes as long as copying this much.
_LAYER_BYTES = 80 << 10


def chunk_size(factory: Factory, shapes: Shapes) -> int:
    """A power of two, so that few engines serve every batch size; 0 to run the batch whole."""
    if not shapes[0]:
        return 0
    batch, types = shapes[0][0], factory.input_types.values()
    input_bytes = sum(math.prod(s[1:]) * np.dtype(t).itemsize for s, t in zip(shapes, types))
    least, most = (size / input_bytes for size in CHUNK_BYTES)

    def near(samples: float) -> int:
        chunk = 1 << max(round(math.log2(min(max(batch / CHUNKS, least, samples), most))), 0)
        return chunk if batch >= 2 * chunk else 0

    if not near(0) or not (load := factory.sample_load(shapes)):  # a small batch needs no proof
        return 0
    layers, result_bytes = load
    return near(layers * _LAYER_BYTES / (input_bytes + result_bytes))
