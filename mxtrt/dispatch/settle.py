"""Verifies a build, and moves work to a higher precision until it agrees with its references."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from mxtrt.compiler import convert
from mxtrt.dispatch.build import Build, Factory, Findings, Sample
from mxtrt.dispatch.programs import Programs
from mxtrt.engine.library import is_rtx
from mxtrt.errors import BuildError, DeviceError, GraphError, VerificationError, warn
from mxtrt.export.precision import half_ops
from mxtrt.program import BF16X3, EXACT
from mxtrt.program import MXNET as MXNET_SEGMENT
from mxtrt.shapes import Ranges, ShapeRange
from mxtrt.verify.half import drifting, overflows
from mxtrt.verify.measure import TOLERANCES, Deviation
from mxtrt.verify.mxnet import against_mxnet
from mxtrt.verify.plain import against_plain

PLAIN, MXNET = "the plain fp32 graph", "MXNet"
_DRIFTING_PLACES = 4
_HAS_BFLOAT16 = (8, 0)
_IF_RANDOM = ". If a node draws random numbers, pass verify=False"

_log = logging.getLogger(__name__)


def settle(factory: Factory, programs: Programs, sample: Sample, with_mxnet: bool) -> Build:
    """A verified build. Raises VerificationError."""
    arrays = made_up(factory.input_types, programs.ranges) if sample is None else sample
    shapes = tuple(array.shape for array in arrays)
    # The references are slow, and the ends of a batch stand for it where samples do not mix.
    is_large = bool(shapes[0]) and shapes[0][0] > 2 and factory.sample_load(shapes)
    rows = [0, -1] if is_large else ...
    types = factory.input_types
    inputs = {name: np.asarray(array[rows], types[name]) for name, array in zip(types, arrays)}

    findings = Findings(references=[PLAIN], on_real_input=sample is not None)
    for trial in _trials(programs, inputs, findings):
        try:
            build = programs.start(trial)
            traced = build.runner.trace(arrays)
        except (BuildError, DeviceError) as error:
            if trial.products != BF16X3:
                raise
            _log.info("going on to exact products, because %s", error)
            continue
        traced = {name: traced[name][rows] for name in _compared(build)}
        found = against_plain(programs.graph, build.program, traced)
        # Other inputs will stray further, so coarse products are kept only with a margin.
        is_coarse = programs.precision == "fp32" and programs.target.gpu and trial.products != EXACT
        margin = 2 if is_coarse else 1
        if found.error * margin <= TOLERANCES[programs.precision]:
            break
        _log.info("%s is off by %.1e; trying more precision", found.where, found.error)
    else:
        in_mxnet = any(segment.kind == MXNET_SEGMENT for segment in build.program.segments)
        raise _disagreement(found, PLAIN, _IF_RANDOM if in_mxnet else "")
    findings = replace(trial, error=found.error)

    if with_mxnet:
        try:
            found = against_mxnet(programs.graph, inputs)
        except GraphError as error:  # such as a layer that MXNet has for GPUs alone
            warn(f"the model was compared with {PLAIN} only, because {error}")
            return replace(build, findings=findings)
        if found.error > TOLERANCES["fp32"]:
            raise _disagreement(found, MXNET)
        findings = replace(findings, mxnet_error=found.error, references=[PLAIN, MXNET])
    return replace(build, findings=findings)


def made_up(input_types: Mapping[str, str], ranges: Ranges) -> list[np.ndarray]:
    """Seeded inputs. Numbers in [0, 1) are valid as pixels, and as indices too."""
    rng = np.random.default_rng(0)
    drawn = [(rng.random(ranges[name].opt, np.float32), t) for name, t in input_types.items()]
    return [(x * 256 if t == "uint8" else x).astype(t, copy=False) for x, t in drawn]


def _trials(
    programs: Programs, inputs: Mapping[str, np.ndarray], findings: Findings
) -> Iterator[Findings]:
    """Settings to try, the fastest first."""
    if programs.precision == "fp16":
        exact = {name: ShapeRange.exactly(array.shape) for name, array in inputs.items()}
        same = exact == programs.ranges
        network = (
            programs.converted if same else convert(programs.graph, exact, fallback=True)
        ).network
        pinned, limits = overflows(network, inputs)
        yield replace(findings, fp32_nodes=sorted(pinned), limits=limits)
        if worst := drifting(network, inputs, pinned, _DRIFTING_PLACES):
            # TF32 multiplies no more finely than fp16, so these few get exact products.
            few = sorted(pinned | worst)
            yield replace(findings, fp32_nodes=few, limits=limits, products=EXACT)
        # Otherwise the error is spread over many nodes.
        everything = pinned | {op.origin for op in half_ops(programs.converted.network)}
        findings = replace(findings, fp32_nodes=sorted(everything))
    yield findings
    if gpu := programs.target.gpu:
        if is_rtx() and gpu.capability >= _HAS_BFLOAT16:
            yield replace(findings, products=BF16X3)
        yield replace(findings, products=EXACT)


def _compared(build: Build) -> list[str]:
    program = build.program
    selections = [s for s in program.segments if "serial" in s.attrs]
    inner = [name for segment in selections for name in (*segment.inputs, *segment.outputs)]
    return [*program.input_types, *program.outputs, *inner]


def _disagreement(found: Deviation, reference: str, advice: str = "") -> VerificationError:
    return VerificationError(
        f"the model disagrees with {reference}: {found.where} has a relative error of "
        f"{found.error:.1e}. `mxtrt compare` names the first node where they part{advice}"
    )
