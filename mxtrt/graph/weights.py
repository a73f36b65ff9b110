"""The weights that a caller hands over, as NumPy arrays of our own."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mxtrt.errors import InputError
from mxtrt.files import PATH_TYPES
from mxtrt.graph.attrs import DTYPES
from mxtrt.graph.params import load_params

PREFIXES = ("arg:", "aux:")


def read_weights(params: Any = None, aux_params: Any = None) -> dict[str, np.ndarray]:
    """Copies of the arrays in one or two dicts or .params files, by name without 'arg:' or 'aux:'.

    Values may be NumPy arrays, NDArrays or Gluon Parameters.
    """
    return {
        bare_name(key): array for given in (params, aux_params) for key, array in _arrays(given)
    }


def bare_name(key: str) -> str:
    """The variable that a checkpoint's key stands for."""
    return key[len("arg:") :] if key.startswith(PREFIXES) else key


def is_mxnet_object(value: Any) -> bool:
    """Whether `value` is of one of MXNet's classes, or a subclass. Does not import MXNet."""
    return any(kind.__module__.startswith("mxnet.") for kind in type(value).__mro__)


def _arrays(given: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(given, PATH_TYPES):
        yield from load_params(Path(given)).items()
    elif isinstance(given, Mapping) or (is_mxnet_object(given) and hasattr(given, "items")):
        for key, value in given.items():
            if not isinstance(key, str):
                raise InputError(f"The weights have the key {key!r}. Use the variables' names.")
            yield key, _copy(key, value)
    elif given is not None:
        raise InputError(
            f"The weights are a {type(given).__name__}. "
            "Pass a dict from names to arrays, or the path of a .params file."
        )


def _copy(name: str, value: Any) -> np.ndarray:
    if hasattr(value, "list_data"):
        value = _parameter_value(name, value)
    if hasattr(value, "asnumpy"):
        is_bfloat16 = np.dtype(value.dtype).names is not None
        return (value.astype("float32") if is_bfloat16 else value).asnumpy()
    is_array = isinstance(value, (np.ndarray, np.generic))
    if not is_array or value.dtype.newbyteorder("=") not in DTYPES:
        kind = f"an array of {value.dtype}" if is_array else f"a {type(value).__name__}"
        raise InputError(
            f"The weight {name!r} is {kind}. "
            "Pass a NumPy array of real numbers, an NDArray or a Gluon Parameter."
        )
    return np.array(value, value.dtype.newbyteorder("="), order="C")


def _parameter_value(name: str, parameter: Any) -> Any:
    from mxnet.gluon.parameter import DeferredInitializationError

    try:
        return parameter.list_data()[0]
    except DeferredInitializationError:
        raise InputError(
            f"The parameter {name!r} has no value yet, because Gluon waits for its shape. "
            "Load the trained weights, or call the block once on an input."
        ) from None
    except RuntimeError as error:
        raise InputError(
            f"The parameter {name!r} has no value ({str(error).partition('. ')[0]}). "
            "Load the trained weights, or call initialize()."
        ) from None
