"""What people use instead of mxtrt, each at its best. A peer maps inputs to a list of outputs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torchvision.ops import batched_nms

from benchmarks.torch_network import to_torch
from mxtrt.engine.build import build_plan
from mxtrt.engine.cache import open_cache
from mxtrt.engine.library import is_rtx
from mxtrt.export.precision import to_half
from mxtrt.export.serialize import to_bytes
from mxtrt.export.values import Network
from mxtrt.graph.attrs import attr
from mxtrt.graph.core import Graph, Node
from mxtrt.ops.lower import lower
from mxtrt.rewrite import GRAPH_PASSES, apply
from mxtrt.rewrite.fold_scales import fold_scales
from mxtrt.runtime.buffers import Buffer
from mxtrt.runtime.capture import Replay, record
from mxtrt.runtime.cuda import check, context, driver
from mxtrt.runtime.engines import Engine, Execution
from mxtrt.shapes import Shape, ShapeRange

Peer = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Body:
    """The plain network. A detector's ends before `nms`, in scores (B, N, C) and boxes."""

    network: Network
    nms: Node | None

    @classmethod
    def of(cls, graph: Graph, shapes: dict[str, Shape]) -> "Body":
        graph = apply(GRAPH_PASSES, graph)[0]
        lowered = lower(graph, shapes)
        network = replace(lowered.network, inputs={n: lowered.network.inputs[n] for n in shapes})
        nms = next((node for node in graph.nodes if node.op == "_mxtrt_class_nms"), None)
        if nms is None:
            return cls(network, None)
        g, parts = network.g, [lowered.values[edge] for edge in nms.inputs]
        rows = [g.reshape(part, [part.shape[0], -1, part.shape[-1]]) for part in parts]
        outputs = {"scores": g.concat(rows[::2], 1), "boxes": g.concat(rows[1::2], 1)}
        return cls(replace(network, outputs=outputs), nms)

    def suppress(self, scores: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        """Rows of (image, class, score, box), from one torchvision call for the whole batch."""
        classes = scores.shape[2]
        best, picks = scores.flatten(1).topk(attr(self.nms, "topk", int))
        image, place = torch.nonzero(best > attr(self.nms, "valid_thresh", float), as_tuple=True)
        best, picks = best[image, place], picks[image, place]
        ids, corners = picks % classes, boxes[image, picks // classes]
        kept = batched_nms(
            corners, best, image * classes + ids, attr(self.nms, "overlap_thresh", float)
        )
        return torch.column_stack([image, ids, best, corners])[kept]


class ByHand:
    """One fp16 engine from a clean ONNX with BatchNorm folded, and two ways to run it."""

    def __init__(self, body: Body, key: str) -> None:
        self._body, network = body, to_half(fold_scales(body.network))
        self._inputs, self._outputs = network.inputs, network.outputs
        self._alive: list[Any] = []
        ranges = {name: ShapeRange.exactly(value.shape) for name, value in self._inputs.items()}
        with context(0):
            plan = build_plan(to_bytes(network), ranges, label=key)
            self._engine = Engine(plan, open_cache(True), key)

    def polygraphy(self) -> Peer:
        """NVIDIA's runner, NumPy to NumPy. Its bare enqueue may race."""
        os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(is_rtx()))
        from polygraphy.backend.trt import TrtRunner

        with context(0):
            runner = TrtRunner(self._engine.handle.create_execution_context(*self._static_config()))
        names, body = list(self._inputs), self._body
        runner.activate()

        def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            if body.nms is None:
                return list(runner.infer(dict(zip(names, arrays)), check_inputs=False).values())
            feed = {name: torch.from_numpy(array) for name, array in zip(names, arrays)}
            found = runner.infer(feed, check_inputs=False, copy_outputs_to_host=False)
            return [body.suppress(found["scores"], found["boxes"]).cpu().numpy()]

        return run

    def expert(self) -> Peer:
        """Pinned buffers and a CUDA graph with its race cured. Outputs are not copied out."""
        execution, tensors = self._execution()
        stream, body = torch.cuda.Stream(), self._body
        wanted = [*self._inputs, *([] if body.nms else self._outputs)]
        pinned = {name: torch.empty(tensors[name].shape, pin_memory=True) for name in wanted}
        views = {name: tensor.numpy() for name, tensor in pinned.items()}

        with context(0):
            handle = stream.cuda_stream
            execution(handle)
            stream.synchronize()
            steps = [_copy(tensors[name], pinned[name]) for name in self._inputs]
            steps += [execution, *(_copy(pinned[n], tensors[n]) for n in wanted[len(steps) :])]
            replay = Replay(context(0), self, record(context(0), self, steps, handle), is_rtx())

        def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            for name, array in zip(self._inputs, arrays):
                np.copyto(views[name], array)
            replay(0)
            if body.nms:
                return [body.suppress(tensors["scores"], tensors["boxes"]).cpu().numpy()]
            check(driver.cuStreamSynchronize(0))
            return [views[name] for name in self._outputs]

        return run

    def _static_config(self) -> list[Any]:
        """Lets a second context reuse the kernels that TensorRT-RTX compiled for the first."""
        if not is_rtx():
            return []
        config = self._engine.handle.create_runtime_config()
        config.set_runtime_cache(self._engine.contexts_for(())._compiled)
        self._alive.append(config)
        return [config]

    def _execution(self) -> tuple[Execution, dict[str, torch.Tensor]]:
        values = {**self._inputs, **self._outputs}
        tensors = {name: torch.zeros(value.shape, device="cuda") for name, value in values.items()}
        buffers = {n: Buffer(v.shape, v.dtype, tensors[n].data_ptr()) for n, v in values.items()}
        torch.cuda.synchronize()
        with context(0):
            execution = Execution(self._engine, buffers)
            execution.bind(buffers, context(0).allocate(self, execution.scratch_bytes))
        self._alive.append((execution, tensors))
        return execution, tensors


def _copy(target: torch.Tensor, source: torch.Tensor) -> Callable[[int], None]:
    return lambda on: check(
        driver.cuMemcpyAsync(target.data_ptr(), source.data_ptr(), source.nbytes, on)
    )


def eager(body: Body) -> Peer:
    """cuDNN operator by operator in fp32, BatchNorm not folded: a stand-in for MXNet on a GPU."""
    torch.backends.cudnn.benchmark = True
    return _finished(to_torch(body.network).cuda(), body)


def compiled(body: Body) -> Peer:
    """torch.compile with CUDA graphs, BatchNorm folded. It takes fp16 channels-last inputs."""
    torch.backends.cudnn.benchmark = True
    module = to_torch(fold_scales(body.network)).cuda().half().to(memory_format=torch.channels_last)
    return _finished(torch.compile(module, mode="reduce-overhead", dynamic=False), body)


def _finished(module: Callable[..., list[torch.Tensor]], body: Body) -> Peer:
    @torch.inference_mode()
    def run(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        outputs = module(*tensors)
        outputs = [body.suppress(*outputs)] if body.nms else outputs
        torch.cuda.synchronize()
        return outputs

    return run
