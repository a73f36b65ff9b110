"""Cuts a network into as few engines as its kernels and MXNet nodes allow."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from mxtrt.export.values import Network, Op, Value
from mxtrt.program import KERNELS, MXNET
from mxtrt.toposort import toposort

_APART = (*KERNELS, MXNET)


@dataclass(frozen=True)
class Part:
    """One segment: either ONNX ops, or the single op `apart`. Buffers have one name throughout."""

    network: Network
    apart: Op | None = None


def partition(network: Network) -> list[Part]:
    """The parts in running order.

    Every op runs at the earliest stage it can: even stages are engines, odd ones what runs apart.
    Sizes and constants never cross a cut: each engine computes those that it needs again.
    """
    network = _with_own_outputs(network)
    stage: dict[Op, int] = {}
    repeatable: set[Op] = set()
    for op in network.ops:
        sources = [value.op for value in op.operands if value.op]
        after = max((stage[source] for source in sources), default=0)
        stage[op] = after + (after % 2 != (op.kind in _APART))
        fixed = all(v.const is not None or v.op in repeatable for v in op.operands)
        if op.kind == "Shape" or (fixed and op.kind not in (*_APART, "Identity")):
            repeatable.add(op)

    names = {value: name for name, value in (*network.inputs.items(), *network.outputs.items())}
    wanted: dict[int, dict[Value, None]] = defaultdict(dict)

    def named(values: Iterable[Value]) -> dict[str, Value]:
        for value in values:
            if value.op:
                wanted[stage[value.op]][value] = None
                names.setdefault(value, f"{value.op.origin}:{len(names)}")
        return {names[value]: value for value in values}

    apart = defaultdict(list)
    for op in network.ops:
        if op.kind in _APART:
            apart[stage[op]].append(op)
    named(list(network.outputs.values()))
    parts = []
    for now in range(max(stage.values()), -1, -1):
        for op in reversed(apart[now]):
            parts.append(Part(Network(network.g, named(op.operands), named(op.outputs)), op))
        if now % 2 == 0 and wanted[now]:
            outputs = list(wanted[now])

            def inside(op: Op | None, now: int = now) -> bool:
                return op is not None and (stage[op] == now or op in repeatable)

            roots: Any = [value.op for value in outputs]
            ops = toposort(roots, lambda op: (v.op for v in op.operands if inside(v.op)))
            read = [v for op in ops for v in op.operands if v.const is None and not inside(v.op)]
            parts.append(Part(Network(network.g, named(read), named(outputs))))
    return parts[::-1]


def _with_own_outputs(network: Network) -> Network:
    """Gives a buffer of its own to each output, and to each operand of an op that runs apart."""
    g = network.g
    computed = set(network.inputs.values())
    for op in network.ops:
        if op.kind in _APART or (op.kind != "Shape" and computed.intersection(op.operands)):
            computed.update(op.outputs)

    def copy(value: Value) -> Value:
        return g.emit("Identity", [value], {}, [(value.dtype, value.extents)])[0]

    outputs, taken = {}, set(network.inputs.values())
    for name, value in network.outputs.items():
        outputs[name] = value if value in computed and value not in taken else copy(value)
        taken.add(value)

    def visit(op: Op, inputs: list[Any]) -> tuple[Value, ...] | None:
        if op.kind not in _APART:
            return None
        fine = [v in computed and v not in op.inputs[:i] for i, v in enumerate(op.inputs)]
        return (
            None if all(fine) else g.copy(op, [x if ok else copy(x) for x, ok in zip(inputs, fine)])
        )

    return replace(network, outputs=outputs).rebuild(visit)
