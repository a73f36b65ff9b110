"""One model at one batch size: prepares every way of running it, checks each, and times them."""

import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import mxtrt
from benchmarks import overhead, peers
from benchmarks.plan import OF_ONE_SIZE, ON_HOST, OVERHEAD, Row
from models.seeded_weights import load_recipe, sample_inputs
from mxtrt.graph.execute import mxnet_problem, to_ndarray
from mxtrt.graph.params import dump_params
from mxtrt.graph.sources import read_source
from mxtrt.graph.symbol_json import dump_symbol
from mxtrt.runtime.arrays import kind_of
from mxtrt.runtime.cuda import context
from mxtrt.tools.timing import time_interleaved
from mxtrt.verify.measure import relative_error
from mxtrt.vision import RetinaFace

ROTATION = 3  # sets of inputs
MAPPED = 48  # images in one timed model.map
_BEST = 50  # detections that are compared
_WRONG = 0.1  # a relative error that no rounding explains; smaller ones are reported
_WARM_START = """
import time; started = time.perf_counter()
import sys, numpy, mxtrt
mxtrt.accelerate(sys.argv[1], precision="fp16")(numpy.load(sys.argv[2]))
print(time.perf_counter() - started, flush=True)
"""


def _detection_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The error of the best rows' scores and boxes, each against the nearest row that we have.

    Rounding tips a few overlaps across NMS's threshold, so a tenth of the rows may have no match.
    """
    best = expected[expected[:, 1] > 0][:_BEST]
    gaps = np.abs(best[:, None, 2:] - actual[:, 2:]).max(2) / (
        best[:, None, 4:] - best[:, None, 2:4]
    ).max(2)
    gaps[best[:, None, 0] != actual[:, 0]] = np.inf
    nearest, found = actual[gaps.argmin(1)], gaps.min(1) < 0.1
    if found.mean() < 0.9:
        return np.inf
    return max(relative_error(nearest[found, part], best[found, part]) for part in (1, slice(2, 6)))


class _DLPackOnly:
    """A GPU array of a library for which mxtrt has no shorter way than DLPack."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.shape, self.dtype = tuple(tensor.shape), tensor.dtype
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class Contest:
    """`ways` maps a name to a function from the number of the call to its outputs."""

    def __init__(self, row: Row, folder: Path) -> None:
        self.row, self.ways, self.errors, self.facts = row, {}, {}, {}
        self.folder = folder
        torch.cuda.set_per_process_memory_fraction(0.25)  # or cuDNN's search takes it all
        self._load(folder)
        self.model = self._add_model("mxtrt", precision="fp16")
        self._add("mxtrt, data on the GPU", lambda xs: self.model(*xs), self.on_gpu)
        report = self.model.report
        self.facts |= {"device": report.device, "library": report.library}
        self.facts |= {"fp32 nodes": len(report.fp32_nodes), "verified error": report.error}
        self._add_bare_graph()
        for extra in row.extras:
            getattr(self, f"_add_{extra}")()

    def measure(self) -> dict[str, Any]:
        started = time.perf_counter()
        for way in self.ways.values():
            way(1)
        turn = min(max(int(0.3 / (time.perf_counter() - started)), 3), 10)
        timings = time_interleaved(self.ways, calls=200, turn=turn, warmup=1, seconds=2)
        times = {name: asdict(timing) for name, timing in timings.items()}
        if mapped := times.get("mxtrt map"):
            mapped.update((key, mapped[key] / MAPPED) for key in ("median_ms", "p99_ms"))
        call, bare = self.ways["mxtrt, data on the GPU"], self.ways["bare graph"]
        gaps = overhead.gaps(call, bare, self._lanes[-1], ROTATION)
        self.facts[OVERHEAD], self.facts[ON_HOST] = gaps
        if self.row.profile:
            self._profile()
        if "warm_start" in self.row.extras:
            runs = [subprocess.check_output(self._start, text=True) for _ in range(2)]
            self.facts["warm start seconds"] = min(map(float, runs))
        torch.cuda.empty_cache()
        return {"times": times, "errors": self.errors, **self.facts}

    def _load(self, folder: Path) -> None:
        symbol, recipe = folder / f"{self.row.file}-symbol.json", folder / f"{self.row.file}.npz"
        if recipe.exists():
            found = load_recipe(recipe)
            self.graph = read_source(symbol, found.weights()).graph
            shapes, ranges = found.shapes, found.ranges
        else:  # RetinaFace mnet.25, with its trained weights
            self.graph = read_source(symbol).graph
            shapes, ranges = {"data": (1, 3, 640, 640)}, {"data": (0, 255)}
        self.names, batch = sorted(shapes), self.row.batch
        samples = [sample_inputs(shapes, seed, ranges) for seed in range(ROTATION + 2)]
        picks = [(first + np.arange(batch)) % len(samples) for first in range(ROTATION)]
        self.on_host = [
            [np.concatenate([samples[i][name] for i in pick]) for name in self.names]
            for pick in picks
        ]
        self.on_gpu = [[torch.from_numpy(x).cuda() for x in xs] for xs in self.on_host]
        self.shapes = {name: x.shape for name, x in zip(self.names, self.on_host[0])}
        self.is_detector = any(node.op == "_contrib_box_nms" for node in self.graph.nodes)
        plain = mxtrt.accelerate(self.graph, ctx="cpu", verify=False)
        self.expected = self._last_sample(plain.forward(**samples[picks[0][-1]]))

    def _last_sample(self, outputs: Any) -> list[np.ndarray]:
        """A detector's outputs become one table of (class, score, box)."""
        outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
        if self.is_detector and len(outputs) == 1:  # a peer's rows, which start with their image
            rows = kind_of(outputs[0]).to_numpy(outputs[0])
            return [rows[rows[:, 0] == self.row.batch - 1, 1:]]
        arrays = [kind_of(output).to_numpy(output[-1:]).copy() for output in outputs]
        return [np.concatenate(arrays, 2)[0]] if self.is_detector else arrays

    def _add(self, name: str, run: Callable[[Any], Any], inputs: list) -> None:
        self.ways[name] = lambda call: run(inputs[call % ROTATION])
        for call in 2, 1, 0:
            outputs = self.ways[name](call)
        measure = _detection_error if self.is_detector else relative_error
        pairs = zip(self._last_sample(outputs), self.expected, strict=True)
        self.errors[name] = max(measure(got, want) for got, want in pairs)
        if self.errors[name] > _WRONG and name != "by hand":  # its engine is checked as "expert"
            raise AssertionError(f"{self.row}: {name} is off by {self.errors[name]:.1e}")
        torch.cuda.empty_cache()  # other rows are being prepared meanwhile

    def _add_model(self, name: str, **options: Any) -> mxtrt.Model:
        model = mxtrt.accelerate(self.graph, ctx="cuda:0", **options)
        self._add(name, lambda xs: model(*xs), self.on_host)
        return model

    def _add_bare_graph(self) -> None:
        runner = self.model._routes.current.latest.runner
        with context(0):
            lane, home = runner.lanes.take(tuple(self.shapes.values()))
            lane.start(self.on_host[0])
            lane.wait(lane.stream)
        home.append(lane)
        self._lanes = home
        nowhere = [0] * len(lane.inputs), [0] * len(lane.results)

        def launch(_: int) -> None:
            lane = home[-1]  # the one that a call takes
            lane.launch(lane.stream, *nowhere)
            lane.wait(lane.stream)

        self.ways["bare graph"] = launch

    def _add_by_hand(self) -> None:
        self._by_hand = by_hand = peers.ByHand(
            peers.Body.of(self.graph, self.shapes), self.row.file
        )
        self._add("expert", by_hand.expert(), self.on_host)
        self._add("by hand", by_hand.polygraphy(), self.on_host)

    def _add_eager(self) -> None:
        self._add("cuDNN", peers.eager(peers.Body.of(self.graph, self.shapes)), self.on_gpu)

    def _add_compiled(self) -> None:
        inputs = [
            [x.half().to(memory_format=torch.channels_last) for x in xs] for xs in self.on_gpu
        ]
        run = peers.compiled(peers.Body.of(self.graph, self.shapes))
        self._add("torch.compile", run, inputs)

    def _add_fp32(self) -> None:
        self.facts["fp32 products"] = self._add_model("mxtrt fp32").report.products

    def _add_map(self) -> None:
        def run(first: list[np.ndarray]) -> Any:
            batches = (self.on_host[i % ROTATION] for i in range(1, MAPPED))
            return deque(self.model.map([*batches, first]), maxlen=1)[0]

        self._add("mxtrt map", run, self.on_host)

    def _add_dynamic(self) -> None:
        _, channels, *sides = self.shapes["data"]
        if self.row.model not in OF_ONE_SIZE:
            sides = [(side // 2, side, side * 2) for side in sides]
        dims = [(1, 8, 32), channels, *sides]
        model = mxtrt.accelerate(self.graph, precision="fp16", shapes={"data": dims})
        self._add("mxtrt with ranges, data on the GPU", lambda xs: model(*xs), self.on_gpu)

    def _add_preprocess(self) -> None:
        low, high = float(self.on_host[0][0].min()), float(self.on_host[0][0].max())
        step = (high - low) / 255
        pixels = [
            ((xs[0] - low) / step).round().clip(0, 255).astype("uint8") for xs in self.on_host
        ]
        images = [np.ascontiguousarray(x.transpose(0, 2, 3, 1)) for x in pixels]
        options = {"preprocess": mxtrt.Preprocess(-low / step, 1 / step)}
        model = mxtrt.accelerate(self.graph, precision="fp16", **options)
        plain = mxtrt.accelerate(self.graph, ctx="cpu", verify=False, **options)
        expected, self.expected = self.expected, self._last_sample(plain(images[0][-1:]))
        self._add("mxtrt, uint8 images", model, images)
        self.expected = expected

    def _add_interfaces(self) -> None:
        self._add("mxtrt forward", lambda xs: self.model.forward(data=xs[0]), self.on_host)
        foreign = [_DLPackOnly(xs[0]) for xs in self.on_gpu]
        self._add(
            "mxtrt DLPack",
            lambda x: list(map(torch.from_dlpack, self.model.forward(data=x))),
            foreign,
        )
        if not mxnet_problem():
            self._add("mxtrt NDArray", self.model, [to_ndarray(xs[0]) for xs in self.on_host])

    def _add_faces(self) -> None:
        detector = RetinaFace(self.graph, precision="fp16")
        photo = np.asarray(Image.open(self.folder / "face.jpg").convert("RGB").resize((640, 480)))
        images = [np.roll(photo, 8 * shift, 1) for shift in range(ROTATION)]
        assert all(len(detector.detect(image)[0]) == 1 for image in images)
        self.ways["RetinaFace.detect, 640x480"] = lambda call: detector.detect(
            images[call % ROTATION]
        )

    def _add_warm_start(self) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        prefix, sample = Path(self._scratch.name, "model"), Path(self._scratch.name, "x.npy")
        prefix.with_name("model-symbol.json").write_text(dump_symbol(self.graph))
        prefix.with_name("model-0000.params").write_bytes(dump_params(self.graph.params))
        np.save(sample, self.on_host[0][0])
        self._start = [sys.executable, "-c", _WARM_START, prefix, sample]
        subprocess.check_output(self._start)

    def _profile(self) -> None:
        """The time after the last convolution, as a share of the time up to it."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for call in range(2):
                self.ways["bare graph"](call)
        kernels = [event for event in profile.events() if event.device_type.name == "CUDA"]
        kernels = sorted(kernels, key=lambda event: event.time_range.start)[-(len(kernels) // 2) :]
        start, end = kernels[0].time_range.start, max(k.time_range.end for k in kernels)
        last = max(k.time_range.end for k in kernels if "conv" in k.name or "matMul" in k.name)
        self.facts["share after convolutions"] = (end - last) / (last - start)
        self.facts["kernels"] = [
            [k.name[:90], round(k.time_range.elapsed_us(), 1)] for k in kernels
        ]
