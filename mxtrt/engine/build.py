"""An ONNX graph as a TensorRT plan, on TensorRT 8.6, 10, 11 and TensorRT-RTX."""

import logging
import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mxtrt.engine.cache import Cache, content_key
from mxtrt.engine.device import current_capability
from mxtrt.engine.library import (
    NEEDS_GPU,
    collected_errors,
    describe,
    explain,
    is_rtx,
    logger,
    ran_out_of_memory,
    tensorrt,
)
from mxtrt.engine.progress import Progress, watch
from mxtrt.errors import BuildError, DeviceError, InputError, MxtrtError
from mxtrt.shapes import Ranges, ShapeRange

_log = logging.getLogger(__name__)

_RTX_DEFAULT_TARGETS = ((8, 6), (8, 9), (12, 0))

# Builds take turns: TensorRT picks kernels by timing them, and two at once spoil the timings.
_turn = threading.Lock()


def build_plan(
    onnx: bytes | Path,
    ranges: Ranges,
    *,
    workspace: int | None = None,
    timing_cache: Cache | None = None,
    tf32: bool = True,
    label: str,
) -> bytes:
    """The plan for a serialised ONNX model, or for a file that may have external data.

    `ranges` must cover the inputs that have free dimensions. `workspace` limits scratch memory, in
    bytes. `tf32=False` keeps fp32 products at full precision. `label` names the model in messages.
    Standard TensorRT builds for the GPU whose CUDA context is current.
    """
    if workspace is not None and not (isinstance(workspace, int) and workspace > 0):
        raise InputError(f"workspace={workspace!r} is not a number of bytes, such as 1 << 30")

    def build(progress: Progress) -> bytes:
        with _turn, collected_errors() as errors:
            builder = _builder(errors)
            network, config = _network(builder), builder.create_builder_config()
            parser = tensorrt().OnnxParser(network, logger())  # it owns the weights
            _parse(parser, onnx, label, errors)
            if not network.num_outputs:
                raise BuildError(f"{label} has no outputs; list at least one in the ONNX graph")
            _add_profile(builder, network, config, ranges, label)
            if _is_weakly_typed():
                _keep_types(network, config)
            if is_rtx():
                aim_at(config, current_capability())
            if not tf32:
                config.clear_flag(tensorrt().BuilderFlag.TF32)
            if workspace is not None:
                pool = tensorrt().MemoryPoolType.WORKSPACE
                config.set_memory_pool_limit(
                    pool, min(workspace, config.get_memory_pool_limit(pool))
                )
            # TensorRT-RTX times nothing while it builds.
            timings = Timings(config, timing_cache) if timing_cache and not is_rtx() else None

            if not progress.wanted:
                return b""
            _log.info("building %s with %s", label, describe())
            progress.follow(config)
            plan = builder.build_serialized_network(network, config)
            if plan is None:
                raise _failure(label, errors, workspace)
            if timings:
                timings.save()
            return bytes(plan)

    return watch(build, label)


def fit_ranges(
    inputs: Mapping[str, Sequence[int | None]], ranges: Ranges, label: str
) -> dict[str, ShapeRange]:
    """A range for each of `inputs`, whose free dimensions are None, checked against its shape."""
    missing = {name: dims for name, dims in inputs.items() if None in dims and name not in ranges}
    if missing:
        listed = ", ".join(f"{name!r} ({_spell(dims)})" for name, dims in missing.items())
        example = {name: tuple(size or (1, 8) for size in dims) for name, dims in missing.items()}
        raise InputError(
            f"{label} has dynamic inputs with no range: {listed}. "
            f"Give each free dimension a size or (min, max), as in shapes={example}"
        )
    fitted = {}
    for name, dims in inputs.items():
        given = ranges.get(name) or ShapeRange.exactly([size or 0 for size in dims])
        if len(given.min) != len(dims) or any(
            size is not None and not size == low == high
            for size, low, high in zip(dims, given.min, given.max)
        ):
            raise InputError(
                f"shapes[{name!r}] is {given}, but {label} takes {_spell(dims)}; "
                "only a dimension shown as ? can be chosen"
            )
        fitted[name] = given
    return fitted


def aim_at(config: Any, capability: tuple[int, int] | None) -> None:
    """Has TensorRT-RTX build for a GPU that it supports but leaves out by default, as Turing."""
    if capability is None or capability in _RTX_DEFAULT_TARGETS:
        return
    target = getattr(tensorrt().ComputeCapability, "SM{}{}".format(*capability), None)
    if target is not None:
        config.num_compute_capabilities = 1
        config.set_compute_capability(target, 0)


class Timings:
    """The kernel timings of earlier builds, attached to a builder configuration."""

    def __init__(self, config: Any, cache: Cache) -> None:
        self._cache, self._key = cache, content_key("timing cache", describe())
        stored = cache.get(self._key)
        # Timings from another kind of GPU are refused, and then the build starts afresh.
        for blob in (bytes(stored[1]["timings"]) if stored else b"", b""):
            with collected_errors():
                self._timings = config.create_timing_cache(blob)
                if self._timings and config.set_timing_cache(self._timings, ignore_mismatch=False):
                    break

    def save(self) -> None:
        if self._timings:
            self._cache.put(self._key, {}, {"timings": bytes(self._timings.serialize())})


def _spell(dims: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in dims) or "a scalar"


def _builder(errors: list[str]) -> Any:
    try:
        return tensorrt().Builder(logger())
    except TypeError:  # how the bindings report a null pointer
        raise BuildError(explain(f"{describe()} could not start", errors, NEEDS_GPU)) from None


def _is_weakly_typed() -> bool:
    return not hasattr(tensorrt().NetworkDefinitionCreationFlag, "STRONGLY_TYPED")


def _network(builder: Any) -> Any:
    flags = tensorrt().NetworkDefinitionCreationFlag
    flag = flags.EXPLICIT_BATCH if _is_weakly_typed() else flags.STRONGLY_TYPED
    return builder.create_network(1 << int(flag))


def _parse(parser: Any, onnx: bytes | Path, label: str, logged: list[str]) -> None:
    if parser.parse_from_file(str(onnx)) if isinstance(onnx, Path) else parser.parse(onnx):
        return
    errors = [parser.get_error(i) for i in range(parser.num_errors)]
    if errors and hasattr(errors[0], "node_name"):
        lines = [_located(error) for error in errors]
    else:  # before version 10, only the log names the node
        lines = [error.desc() for error in errors] + logged
    advice = "Export the model again, at opset 17 or lower and without what is named above"
    if re.search("Plugin not found|Op type .* is not supported", "\n".join(lines)):
        advice = "This TensorRT has no such operator: replace it, or load its plugin first"
    raise BuildError(explain(f"{describe()} could not parse {label}", lines, advice))


def _located(error: Any) -> str:
    if error.node() < 0:
        return str(error.desc())
    return f"node {error.node_name()!r} ({error.node_operator()}): {error.desc()}"


def _add_profile(builder: Any, network: Any, config: Any, ranges: Ranges, label: str) -> None:
    tensors = [network.get_input(i) for i in range(network.num_inputs)]
    for tensor in tensors:
        if tensor.is_shape_tensor:
            raise BuildError(
                f"the values of input {tensor.name!r} decide a shape inside {label}, and only "
                "ranges of shapes can be given. Make that input a constant of the graph"
            )
    inputs = {t.name: [None if size < 0 else size for size in t.shape] for t in tensors}
    fitted = fit_ranges(inputs, ranges, label)
    dynamic = [name for name, dims in inputs.items() if None in dims]
    if dynamic:
        profile = builder.create_optimization_profile()
        for name in dynamic:
            profile.set_shape(name, *fitted[name])
        config.add_optimization_profile(profile)


def _keep_types(network: Any, config: Any) -> None:
    """Has TensorRT 8.6, which picks precisions itself, follow the graph's types."""
    trt = tensorrt()
    types = {}
    for layer in map(network.get_layer, range(network.num_layers)):
        tensors = [*map(layer.get_input, range(layer.num_inputs)), layer.get_output(0)]
        types[layer] = {tensor.dtype for tensor in tensors if tensor is not None}
    if any(trt.float16 in used for used in types.values()):
        config.set_flag(trt.BuilderFlag.FP16)
        config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
        for layer, used in types.items():
            if used == {trt.float32} and layer.num_inputs:
                layer.precision = trt.float32
                layer.set_output_type(0, trt.float32)


def _failure(label: str, errors: list[str], workspace: int | None) -> MxtrtError:
    summary = f"{describe()} could not build {label}"
    if ran_out_of_memory(errors):
        remedy = "The GPU is out of memory: free some, or lower the largest sizes in `shapes`"
        return DeviceError(explain(summary, errors, remedy))
    advice = ["`mxtrt doctor` checks the installation."]
    if is_rtx():
        advice.insert(0, "Standard TensorRT builds more operators than TensorRT-RTX does.")
    if workspace is not None:
        advice.insert(0, f"workspace={workspace} bytes may be too little: leave it unset.")
    return BuildError(explain(summary, errors, " ".join(advice)))
