"""Spreads the files of `mxtrt run` over Ray Data, with one actor per GPU."""

import json
import logging
import os
import site
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mxtrt.dispatch.target import parse_ctx
from mxtrt.engine.cache import open_cache
from mxtrt.errors import InputError, MxtrtError, warn
from mxtrt.tools.folders import Folder, Item
from mxtrt.tools.request import Request
from mxtrt.tools.worker import Detecting, Line, Worker

_BLOCK = 64  # the most files that an actor gets at once


class _Actor:
    """Rows carry only an item's number there, and ASCII back, whatever the files are named."""

    def __init__(self, worker: Worker, items: Sequence[Item], start: Path) -> None:
        os.chdir(start)
        self._worker, self._items = worker, items

    def __call__(self, rows: dict[str, Any]) -> dict[str, list[str]]:
        lines = self._worker.lines(self._items[number] for number in rows["id"])
        return {"line": [json.dumps(line) for line in lines]}


def lines_from_ray(
    request: Request, folder: Folder, detecting: Detecting, items: Sequence[Item]
) -> Iterator[Line]:
    """As `Worker.lines`. Every node must see the model and the files under the same paths."""
    index = 0 if request.ctx is None else parse_ctx(request.ctx)
    if index:
        raise InputError("Ray chooses the GPUs; limit them with CUDA_VISIBLE_DEVICES, not --ctx")
    if request.has_graph:
        replace(request).prepared  # noqa: B018  A bad model fails here, and not in every actor.
    if request.cache and not os.environ.get("RAY_ADDRESS"):  # a local cluster has another HOME
        request = replace(request, cache=open_cache(True).folder or False)
    with _cluster() as ray:
        gpus = 0 if index is None else int(ray.cluster_resources().get("GPU", 0))
        if not gpus and request.ctx is None:
            warn("Ray has no GPU, so one actor runs on the CPU. `mxtrt doctor` can help")
        # With a device named, an actor that cannot use its GPU fails, and does not crawl.
        request = replace(request, ctx="cuda:0" if gpus else request.ctx or "cpu")
        actors = gpus or 1
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        blocks = min(len(items), max(4 * actors, len(items) // _BLOCK))
        numbers = ray.data.range(len(items), override_num_blocks=blocks).materialize()
        rows = numbers.map_batches(
            _Actor,
            fn_constructor_args=(Worker(request, folder, detecting), items, Path.cwd()),
            compute=ray.data.ActorPoolStrategy(size=actors),
            batch_size=max(len(items) // blocks, 1),
            num_gpus=min(gpus, 1),
        )
        try:
            for row in rows.iter_rows():
                yield Line(*json.loads(row["line"]))
        except ray.exceptions.RayTaskError as error:
            raise MxtrtError(f"an actor failed: {error.cause}") from error


@contextmanager
def _cluster() -> Iterator[Any]:
    """The cluster that RAY_ADDRESS names, or else one on this machine for the length of the run."""
    if not find_spec("ray"):
        raise MxtrtError('--ray needs Ray Data; run: pip install "ray[data]"')
    address = os.environ.get("RAY_ADDRESS") or "local"
    with _environment(is_local=address == "local"):
        import ray

        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def _environment(is_local: bool) -> Iterator[None]:
    """Keeps a local cluster on the loopback interface. Ray reads these as it is imported.

    Even with usage statistics off, Ray asks the clouds' metadata addresses where it is running,
    unless it finds a cluster configuration in the home folder. So it gets a home that has one.
    """
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="mxtrt-") as home:
        if is_local:
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            os.environ.update(
                HOME=home,
                PYTHONUSERBASE=site.getuserbase(),
                RAY_BACKEND_LOG_LEVEL=before.get("RAY_BACKEND_LOG_LEVEL", "fatal"),
                RAY_USAGE_STATS_ENABLED="0",
                RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system: use only 127.0.0.1
            )
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)
