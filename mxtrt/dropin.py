"""The methods by which a model stands in for MXNet's Executor, Module and Gluon block."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count, islice
from typing import Any

import numpy as np

from mxtrt.errors import InputError
from mxtrt.graph.weights import read_weights
from mxtrt.prepared import Prepared, Signature
from mxtrt.runtime.arrays import kind_of
from mxtrt.standins import HostArray, Unshaped, Weight, to_numpy


class _ThreadState(threading.local):
    """`last` holds the inputs, by name, and the outputs of this thread's last `forward`."""

    last: tuple[dict[str, Any], list[Any]] = ({}, [])
    arg_dict: dict[str, Any] | None = None


class DropIn(ABC):
    """`from_mxnet` says that the caller's script uses MXNet, and so calls `asnumpy()`."""

    _prepared: Prepared | None

    def __init__(self, signature: Signature, from_mxnet: bool) -> None:
        self._signature, self._from_mxnet = signature, from_mxnet
        self._needed = frozenset(signature.input_types)
        self._bound_names: list[str] = []
        self._forget_calls()

    @abstractmethod
    def _run(self, arrays: Sequence[Any], named: dict[str, Any]) -> list[Any]: ...

    @abstractmethod
    def _weights(self) -> Mapping[str, np.ndarray]: ...

    @abstractmethod
    def _replace_weights(self, changed: Mapping[str, np.ndarray]) -> None: ...

    def forward(self, data_batch: Any = None, is_train: bool = False, **named: Any) -> list[Any]:
        """Run like an Executor, on arrays by name, or like a Module, on a DataBatch.

        The result is always a flat list. An input that is left out keeps its last value.
        """
        state = self._thread
        if data_batch is not None or is_train or state.arg_dict or not named.keys() >= self._needed:
            named = self._all_inputs(data_batch, is_train, named)
        outputs = self._run((), named)
        if self._from_mxnet and type(outputs[0]) is np.ndarray:
            outputs = [array.view(HostArray) for array in outputs]
        state.last = named, outputs
        return outputs

    # Executor

    @property
    def outputs(self) -> list[Any]:
        """What this thread's last `forward` gave."""
        if not (outputs := self._thread.last[1]):
            raise InputError("there are no outputs yet: call forward() first, in this thread")
        return outputs

    @property
    def output_dict(self) -> dict[str, Any]:
        return dict(zip(self._signature.output_names, self.outputs))

    @property
    def arg_dict(self) -> dict[str, Any]:
        """This thread's inputs, to fill before `forward()`, and the weights, to read."""
        state, signature = self._thread, self._signature
        if state.arg_dict is None:
            weights = self._weights() if self._prepared else {}
            state.arg_dict = {name: Weight.of(array) for name, array in weights.items()}
            state.arg_dict |= {name: Unshaped() for name in signature.unused}
            state.arg_dict |= {name: self._input_buffer(name) for name in signature.input_types}
            self._hold(state.last[0])
        return state.arg_dict

    def copy_params_from(
        self, arg_params: Any, aux_params: Any = None, allow_extra_params: bool = False
    ) -> None:
        """Take new weights, which means a new build. The same weights cost only a comparison."""
        given, weights = read_weights(arg_params, aux_params), self._weights()
        known = {*weights, *self._needed, *self._signature.unused}
        if (extra := [name for name in given if name not in known]) and not allow_extra_params:
            raise InputError(
                f"the model has no weights named {extra}; pass allow_extra_params=True to skip them"
            )
        changed = {}
        for name in given.keys() & weights.keys():
            old, new = weights[name], given[name].astype(weights[name].dtype, copy=False)
            if new.shape != old.shape:
                raise InputError(
                    f"the weight {name!r} has shape {old.shape}, but the new one has {new.shape}; "
                    "check that the weights belong to this model"
                )
            if new.tobytes() != old.tobytes():
                changed[name] = new
        if changed:
            self._replace_weights(changed)
            if arg_dict := self._thread.arg_dict:
                arg_dict |= {name: Weight.of(array) for name, array in changed.items()}
        if inputs := {name: given[name] for name in given.keys() & self._needed}:
            self._hold(inputs)

    # Module

    def bind(self, data_shapes: Any, *_: Any, **__: Any) -> None:
        """Note which input each array of a DataBatch is. Each call brings its own shapes."""
        names = [entry[0] for entry in data_shapes]
        self._signature.check_names(names)
        self._bound_names = names

    reshape = bind

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """As `copy_params_from`. Like a Module, it skips the names that the model does not have."""
        if force_init:
            self.copy_params_from(arg_params, aux_params, allow_extra_params=True)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return list(self.outputs) if merge_multi_context else [[x] for x in self.outputs]

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True
    ) -> Iterator[tuple[list[Any], int, Any]]:
        """For each batch: its outputs without the padding, its number, and the batch."""
        for number, batch in enumerate(self._each_batch(eval_data, num_batch, reset)):
            pad = getattr(batch, "pad", None) or 0
            yield [x[: x.shape[0] - pad] for x in self.outputs], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
    ) -> Any:
        """Run over a data iterator, or on one array, and return what Module.predict does."""
        if hasattr(eval_data, "shape"):
            return self.forward(**{self._signature.positional[0]: eval_data})[0]
        batches = [outputs for outputs, *_ in self.iter_predict(eval_data, num_batch, reset)]
        if not batches or not merge_batches:
            return batches
        merged = [
            kind_of(parts[0]).from_numpy(np.concatenate(list(map(to_numpy, parts))))
            for parts in zip(*batches)
        ]
        return merged if always_output_list or len(merged) > 1 else merged[0]

    def update_metric(self, eval_metric: Any, labels: Sequence[Any]) -> None:
        names = chain(self._signature.unused, count())
        eval_metric.update_dict(dict(zip(names, labels)), self.output_dict)

    def score(
        self, eval_data: Any, eval_metric: Any, num_batch: int | None = None, *, reset: bool = True
    ) -> list[tuple[str, float]]:
        """Pairs of a metric's name and value. As in MXNet, a last batch's padding counts too."""
        import mxnet as mx

        metric = mx.metric.create(eval_metric)
        metric.reset()
        for batch in self._each_batch(eval_data, num_batch, reset):
            self.update_metric(metric, batch.label)
        return metric.get_name_value()

    # Gluon

    def hybridize(self, *_: Any, **__: Any) -> None:  # noqa: B027
        """Nothing to do: the model is compiled already."""

    def _forget_calls(self) -> None:
        self._thread = _ThreadState()

    def _each_batch(self, batches: Any, limit: int | None, reset: bool) -> Iterator[Any]:
        """Each batch, after `forward` has run on it."""
        if not hasattr(batches, "reset"):
            raise InputError(
                f"got a {type(batches).__name__}, not an MXNet data iterator; "
                "for plain batches, use model.map(batches)"
            )
        if reset:
            batches.reset()
        for batch in islice(batches, limit):
            self.forward(**self._by_name(batch, batches))
            yield batch

    def _by_name(self, batch: Any, describer: Any) -> dict[str, Any]:
        """A DataBatch's arrays, named as in `bind`, else as `describer` or the model names them."""
        arrays = getattr(batch, "data", None)
        if not isinstance(arrays, (list, tuple)):
            raise InputError(
                f"forward() takes a DataBatch or arrays by name, not a {type(batch).__name__}; "
                "call model(x), or model.forward(data=x)"
            )
        provided = [entry[0] for entry in getattr(describer, "provide_data", None) or ()]
        names = self._bound_names or (
            provided if self._needed <= {*provided} else self._signature.positional
        )
        if len(arrays) > len(names):
            raise InputError(f"the batch has {len(arrays)} arrays, but the inputs are {names}")
        return dict(zip(names, arrays))

    def _all_inputs(self, batch: Any, is_train: Any, named: dict[str, Any]) -> dict[str, Any]:
        if isinstance(batch, int):  # an Executor's first argument is is_train
            batch, is_train = None, batch
        if is_train:
            raise InputError("mxtrt runs inference only; pass is_train=False, and train in MXNet")
        if batch is not None:
            named = self._by_name(batch, batch) | named
        if (held := self._thread.arg_dict) is None:
            return self._thread.last[0] | named
        self._signature.check_names(named)
        self._hold(named)
        values = {name: held[name] for name in self._needed}
        values |= {name: x.array for name, x in values.items() if isinstance(x, Unshaped)}
        return {name: array for name, array in values.items() if array is not None}

    def _hold(self, arrays: Mapping[str, Any]) -> None:
        """Copy inputs into `arg_dict`, whose arrays the script may have kept."""
        held = self.arg_dict
        for name in arrays.keys() & self._needed:
            array = arrays[name]
            if isinstance(held[name], np.ndarray):
                array = to_numpy(array)
            if getattr(held[name], "shape", None) not in (None, array.shape):
                held[name] = Unshaped()
            held[name][:] = array

    def _input_buffer(self, name: str) -> Any:
        limit = self._prepared.limits.get(name) if self._prepared else None
        if limit is None or not limit.is_static:
            return Unshaped()
        zeros, mx = np.zeros(limit.max, self._signature.input_types[name]), sys.modules.get("mxnet")
        return mx.nd.array(zeros, dtype=zeros.dtype) if mx else zeros
