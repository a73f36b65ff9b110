"""A model's weights as a small recipe that NumPy alone expands, the same on every machine."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

Shapes = Mapping[str, Sequence[int]]
Ranges = Mapping[str, Sequence[float]]

NORMALISED = (-2.5, 2.5)  # about the range of a picture after ImageNet's mean and deviation


@dataclass
class Draw:
    """A weight that is uniform within `centre` plus or minus `spread`."""

    stream: int
    shape: Sequence[int]
    spread: float | list[float]  # or one for each index of the first axis
    centre: float = 0.0

    def sample(self, seed: int) -> np.ndarray:
        # NumPy keeps a bit generator's raw stream stable, but not its distributions.
        size = int(np.prod(self.shape))
        bits = np.random.PCG64([seed, self.stream]).random_raw(size // 4 + 1)
        values = bits.view(np.int16)[:size].astype(np.float32).reshape(self.shape[0], -1)
        values *= np.array(self.spread, np.float32).reshape(-1, 1) / np.float32(2**15)
        values += np.float32(self.centre)
        return values.reshape(self.shape)


@dataclass
class Recipe:
    """What `models.calibrate` finds for one symbol."""

    seed: int
    shapes: Shapes
    ranges: Ranges
    draws: dict[str, Draw] = field(default_factory=dict)
    literals: dict[str, np.ndarray] = field(default_factory=dict)  # float16 stands for float32

    def weight(self, name: str) -> np.ndarray:
        if name in self.draws:
            return self.draws[name].sample(self.seed)
        literal = self.literals[name]
        return literal.astype(np.float32 if literal.dtype == np.float16 else literal.dtype)

    def weights(self) -> dict[str, np.ndarray]:
        """Every weight, under its name in the symbol."""
        return {name: self.weight(name) for name in (*self.draws, *self.literals)}

    def inputs(self, seed: int = 0, shapes: Shapes | None = None) -> dict[str, np.ndarray]:
        """Inputs of the kind that the weights expect, by default in the recipe's shapes."""
        return sample_inputs(shapes or self.shapes, seed, self.ranges)


def save_recipe(recipe: Recipe, path: str | Path) -> None:
    """Write `recipe` as a compressed npz file."""
    header = {
        "seed": recipe.seed,
        "shapes": recipe.shapes,
        "ranges": recipe.ranges,
        "draws": {name: asdict(draw) for name, draw in recipe.draws.items()},
        "literals": list(recipe.literals),
    }
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez_compressed(path, *recipe.literals.values(), header=text)


def load_recipe(path: str | Path) -> Recipe:
    with np.load(path, allow_pickle=False) as archive:
        header = json.loads(archive["header"].tobytes())
        return Recipe(
            header["seed"],
            {name: tuple(shape) for name, shape in header["shapes"].items()},
            {name: tuple(limits) for name, limits in header["ranges"].items()},
            {name: Draw(**draw) for name, draw in header["draws"].items()},
            {name: archive[f"arr_{index}"] for index, name in enumerate(header["literals"])},
        )


def sample_inputs(
    shapes: Shapes, seed: int = 0, ranges: Ranges | None = None
) -> dict[str, np.ndarray]:
    """Seeded float32 inputs: smooth pictures or clips at rank 4 and up, else noise.

    `ranges` gives inputs a (low, high). Below rank 4 it means whole numbers short of `high`,
    such as tokens. `Recipe.inputs` passes the ranges that its model needs.
    """
    rng = np.random.RandomState(seed)
    ranges = ranges or {}
    inputs = {}
    for name, shape in sorted(shapes.items()):
        low, high = ranges.get(name, NORMALISED)
        if len(shape) >= 4:
            unit = np.stack([_picture(rng, shape[1:]) for _ in range(shape[0])])
            values = low + (high - low) * unit
        elif name in ranges:
            values = rng.randint(int(low), int(high), shape)
        else:
            values = rng.uniform(low, high, shape)
        inputs[name] = values.astype(np.float32)
    return inputs


def _picture(rng: np.random.RandomState, shape: Sequence[int]) -> np.ndarray:
    """Noise at several scales, within 0 to 1. Axes of up to 8 are colours, and are not smoothed."""
    picture = np.zeros(shape, np.float32)
    for period in (2, 4, 8, 16, 32):
        coarse = [size // period + 2 if size > 8 else size for size in shape]
        layer = rng.standard_normal(coarse).astype(np.float32)
        for axis, size in enumerate(shape):
            if size > 8:
                layer = _stretch(layer, axis, size, period)
        picture += layer
    return (0.5 + picture / (5 * picture.std())).clip(0, 1)


def _stretch(values: np.ndarray, axis: int, size: int, period: int) -> np.ndarray:
    """Interpolate one axis linearly, `period` steps between neighbours."""
    index, step = np.divmod(np.arange(size), period)
    share = (step / period).astype(np.float32).reshape(-1, *[1] * (values.ndim - axis - 1))
    return values.take(index, axis) * (1 - share) + values.take(index + 1, axis) * share
