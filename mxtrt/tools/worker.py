"""Runs one model over files, and gives a line of results for each."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mxtrt import vision
from mxtrt.errors import GraphError, InputError, ModelFileError, UnsupportedGraphError, warn
from mxtrt.model import Model
from mxtrt.prepared import flattened
from mxtrt.tools.folders import Folder, Item
from mxtrt.tools.request import Request
from mxtrt.tools.samples import Batch, Inputs, holds_arrays
from mxtrt.tools.text import to_json

INLINE_VALUES = 1024  # a larger output goes to a .npy file
_THREADS = 4
# What one file can cause. Any other error would strike every file, and ends the run.
_OF_ONE_FILE = (InputError, GraphError, ModelFileError)

T = TypeVar("T")


class Line(NamedTuple):
    json: str
    error: str = ""


class Detecting(NamedTuple):
    """A detector's lowest score, and names for its classes in place of the model's own."""

    threshold: float
    classes: list[str] | None


class Worker:
    def __init__(self, request: Request, folder: Folder, detecting: Detecting) -> None:
        self._request, self._folder, self._detecting = request, folder, detecting

    def lines(self, items: Iterable[Item]) -> Iterator[Line]:
        """One for each item, in order."""
        for detector, group in groupby(items, self._detector_for):
            process = partial(self._detected, detector) if detector else self._computed
            yield from process(group)

    @cached_property
    def _model(self) -> Model:
        return self._request.open()

    @cached_property
    def _detector(self) -> vision.RetinaFace | vision.Detector | None:
        request = self._request
        if not request.has_graph or request.outputs:
            return None
        prepared = request.prepared
        if list(prepared.signature.input_types.values()) != ["float32"]:
            return None
        shape = next((limit.opt for limit in prepared.limits.values()), ())
        detector = vision.detector_for(
            prepared.graph,
            classes=self._detecting.classes or prepared.signature.classes,
            size=(shape[1:3] if shape[-1:] == (3,) else shape[2:]) or None,
            precision=request.chosen_precision,
            ctx=request.ctx,
            cache=request.cache,
            verify=request.verify,
        )
        if detector and request.pixels:
            warn("a detector normalises images itself, so the options for pixels were not used")
        return detector

    def _detector_for(self, item: Item) -> Any:
        return None if holds_arrays(item.path) else self._detector

    def _detected(self, detector: Any, items: Iterable[Item]) -> Iterator[Line]:
        def detect(item: Item) -> dict[str, Any]:
            image, name = vision.read_image(item.path), f"{item.name}.boxes.jpg"
            found: vision.Faces | vision.Detections = detector.detect(
                image, self._detecting.threshold
            )
            if isinstance(found, vision.Faces):
                picture, rows = vision.draw_faces(image, *found), _faces(found)
            else:
                picture = vision.draw_boxes(image, *found, classes=detector.classes)
                rows = _objects(found, detector.classes)
            with self._folder.writing(name) as file:
                picture.save(file, "JPEG", quality=92)
            return {"detections": rows, "picture": name}

        for item, outcome in _ahead(detect, items):
            yield _line(item, outcome)

    def _computed(self, items: Iterable[Item]) -> Iterator[Line]:
        """`model.map` ends at a bad batch, so it starts again on those that follow."""
        model = self._model
        inputs = Inputs.of(model, self._request)
        read = _ahead(lambda item: inputs.read(item.path), items)
        waiting: deque[Item] = deque()

        def batches() -> Iterator[Batch]:
            for item, batch in read:
                waiting.append(item)
                if isinstance(batch, Exception):
                    raise batch
                yield batch

        while True:
            try:
                for outputs in model.map(batches()):
                    item = waiting.popleft()
                    yield _line(item, _tried(self._stored, item, flattened(outputs)))
                return
            except _OF_ONE_FILE as error:
                if isinstance(error, UnsupportedGraphError):
                    raise
                while waiting:
                    yield _line(waiting.popleft(), error)

    def _stored(self, item: Item, arrays: list[np.ndarray]) -> dict[str, Any]:
        outputs = []
        for index, (name, array) in enumerate(zip(self._model.output_names, arrays)):
            entry = {"name": name, "dtype": array.dtype.name, "shape": array.shape}
            if array.size <= INLINE_VALUES:
                outputs.append(entry | {"values": array.tolist()})
                continue
            with self._folder.writing(stored := f"{item.name}.{index}.npy") as file:
                np.save(file, array)
            outputs.append(entry | {"file": stored})
        return {"outputs": outputs}


def _faces(found: vision.Faces) -> list[dict[str, Any]]:
    pairs = zip(found.boxes.tolist(), found.landmarks.tolist())
    return [{"score": row[4], "box": row[:4], "landmarks": points} for row, points in pairs]


def _objects(found: vision.Detections, classes: list[str] | None) -> list[dict[str, Any]]:
    names = dict(enumerate(classes or ()))
    return [
        {"id": number, "class": names.get(number), "score": score, "box": box}
        for number, score, box in zip(*(array.tolist() for array in found))
    ]


def _line(item: Item, outcome: dict[str, Any] | Exception) -> Line:
    path = str(item.path)
    if not isinstance(outcome, Exception):
        return Line(to_json({"file": path, **outcome}))
    error = str(outcome) if path in str(outcome) else f"{path}: {outcome}"
    return Line(to_json({"file": path, "error": error}), error)


def _tried(function: Callable[..., T], *arguments: Any) -> T | Exception:
    try:
        return function(*arguments)
    except _OF_ONE_FILE as error:
        return error


def _ahead(
    function: Callable[[Item], T], items: Iterable[Item]
) -> Iterator[tuple[Item, T | Exception]]:
    """Each item with its result or its error, in order, worked out a few ahead on threads."""
    flying: deque[tuple[Item, Future[T | Exception]]] = deque()

    def oldest() -> tuple[Item, T | Exception]:
        item, future = flying.popleft()
        return item, future.result()

    with ThreadPoolExecutor(_THREADS) as pool:
        for item in items:
            flying.append((item, pool.submit(_tried, function, item)))
            if len(flying) > _THREADS:
                yield oldest()
        while flying:
            yield oldest()
