"""Arrays for the places where an MXNet script expects an NDArray."""

from typing import Any

import numpy as np

from mxtrt.errors import InputError
from mxtrt.runtime.arrays import kind_of


def to_numpy(array: Any) -> np.ndarray:
    return kind_of(array).to_numpy(array)


class HostArray(np.ndarray):
    """An Executor answers NumPy inputs with NDArrays, so scripts call these two on its outputs."""

    def asnumpy(self) -> np.ndarray:
        return np.array(self)

    def wait_to_read(self) -> None:
        """It is ready."""

    def __array_wrap__(self, result: np.ndarray, *_: Any) -> Any:
        """Arithmetic gives plain arrays and scalars."""
        return np.asarray(result)[()]


class Weight(HostArray):
    """A weight in `arg_dict`. Engines hold their own copies, which a write would not reach."""

    @classmethod
    def of(cls, array: np.ndarray) -> "Weight":
        view = array.view(cls)
        view.flags.writeable = False
        return view

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self.flags.writeable:
            raise InputError("a weight cannot be written in place; pass it to copy_params_from()")
        super().__setitem__(key, value)


class Unshaped:
    """An input in `arg_dict` whose shape is not fixed. `[:] = x` gives it a copy of x."""

    array: Any = None

    def __setitem__(self, key: Any, value: Any) -> None:
        if not (isinstance(key, slice) and key == slice(None) and hasattr(value, "copy")):
            raise InputError(
                "this input has no fixed shape, so write a whole array to it with [:] = x, "
                "or give accelerate() its shape in shapes={...}"
            )
        self.array = value.copy()
