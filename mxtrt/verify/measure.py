"""How far a result is from its reference."""

from typing import NamedTuple

import numpy as np

# TensorRT multiplies fp32 as TF32, which keeps 10 bits.
TOLERANCES = {"fp32": 2e-3, "fp16": 2e-2}
# Behind a step such as argmax, rounding flips a few elements outright. This share is excused.
_FLIPS = 0.02


class Deviation(NamedTuple):
    """The worst relative error, and the tensor that has it."""

    error: float
    where: str


def relative_error(actual: np.ndarray, expected: np.ndarray, *, stepped: bool = False) -> float:
    """‖actual - expected‖ / ‖expected‖. NaNs and infinities must be the same ones."""
    if actual.shape != expected.shape:
        return np.inf
    actual, expected = (np.asarray(array, np.float64).ravel() for array in (actual, expected))
    finite = np.isfinite(expected)
    with np.errstate(invalid="ignore"):
        squares = np.nan_to_num((actual - expected) ** 2, nan=np.inf, posinf=np.inf)
    if not finite.all():
        squares[(actual == expected) | (np.isnan(actual) & np.isnan(expected))] = 0
    if excused := int(stepped * _FLIPS * squares.size):
        squares = np.partition(squares, -excused)[:-excused]
    scale = np.linalg.norm(expected[finite])
    return float(np.sqrt(squares.sum()) / (scale or 1))


def score_error(
    actual: np.ndarray, expected: np.ndarray, floor: float, *, stepped: bool = False
) -> float:
    """As relative_error, for scores of which only those above `floor` are ever looked at."""
    seen = (actual > floor) | (expected > floor) | (np.isnan(actual) & ~np.isnan(expected))
    # The extra 1 keeps a lone faint score from deciding.
    pair = (
        np.concatenate([np.maximum(scores[seen], floor), [1.0]]) for scores in (actual, expected)
    )
    return relative_error(*pair, stepped=stepped)
