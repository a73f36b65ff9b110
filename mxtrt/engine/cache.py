"""A folder of built things, keyed by content. Whatever goes wrong with it, a run goes on.

Entries are replaced atomically and checked when read, so processes share it with no lock.
"""

import hashlib
import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mxtrt.engine.archive import Contents, read_archive, write_archive
from mxtrt.errors import InputError, ModelFileError
from mxtrt.files import PATH_TYPES, UNFINISHED_GLOB, PathLike
from mxtrt.program import Blob

MAX_BYTES = 8 << 30
_SUFFIX = ".mxtrt-cache"
_ENTRY_GLOB = "[0-9a-f]" * 64 + _SUFFIX
_ABANDONED_SECONDS = 3600

_log = logging.getLogger(__name__)


def content_key(*parts: str | Blob | np.ndarray) -> str:
    """A SHA-256 that differs whenever the parts differ in value, type, shape or order."""
    digest = hashlib.sha256()
    for part in parts:
        data: Any
        if isinstance(part, str):
            kind, data = "str", part.encode(errors="surrogatepass")
        elif isinstance(part, np.ndarray):
            kind, data = f"{part.dtype.str}{part.shape}", part.ravel().view(np.uint8)
        else:
            kind, data = "bytes", part
        digest.update(f"{kind}:{memoryview(data).nbytes}:".encode())
        digest.update(data)
    return digest.hexdigest()


class Cache:
    """Archives in `folder`, up to `max_bytes` in all. With no folder, it stores nothing."""

    def __init__(self, folder: PathLike | None, max_bytes: int = MAX_BYTES) -> None:
        self.folder = None if folder is None else Path(folder).absolute()
        self.max_bytes = max_bytes

    def get(self, key: str) -> Contents | None:
        """The manifest and blobs that `put` stored, or None. A damaged entry counts as absent."""
        if self.folder is None:
            return None
        path = _entry(self.folder, key)
        try:
            contents = read_archive(path)
        except ModelFileError as error:
            _log.debug("cache miss: %s", error)
            return None
        with suppress(OSError):
            os.utime(path)
        return contents

    def put(self, key: str, manifest: Mapping[str, Any], blobs: Mapping[str, Blob]) -> None:
        """Stores an entry where it can, and drops the least recently used ones to make room."""
        size = sum(memoryview(blob).nbytes for blob in blobs.values())
        if self.folder is None or size > self.max_bytes:
            return
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _remove_abandoned(self.folder)
            write_archive(_entry(self.folder, key), manifest, blobs)
            _trim(self.folder, self.max_bytes)
        except (OSError, ModelFileError) as error:
            _log.warning("not cached, so the next start will build again: %s", error)


def open_cache(cache: bool | PathLike) -> Cache:
    """The cache that the `cache` argument asks for: the user's own, none, or a given folder."""
    if cache is False:
        return Cache(None)
    if cache is True:
        from platformdirs import user_cache_dir

        cache = os.environ.get("MXTRT_CACHE_DIR") or user_cache_dir("mxtrt", appauthor=False)
    if not isinstance(cache, PATH_TYPES) or cache == "":
        raise InputError(f"cache={cache!r} is not usable; pass a folder, True or False")
    return Cache(os.path.expanduser(cache))  # noqa: PTH111  (Path's raises where there is no home)


def _entry(folder: Path, key: str) -> Path:
    return folder / (content_key(key) + _SUFFIX)


def _newest_first(folder: Path, pattern: str) -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):
            found.append((path, path.stat()))
    return sorted(found, key=lambda item: -item[1].st_mtime_ns)


def _remove_abandoned(folder: Path) -> None:
    for path, stat in _newest_first(folder, UNFINISHED_GLOB):
        if time.time() - stat.st_mtime > _ABANDONED_SECONDS:
            with suppress(OSError):
                path.unlink()


def _trim(folder: Path, room: int) -> None:
    for path, stat in _newest_first(folder, _ENTRY_GLOB):
        room -= stat.st_size
        if room < 0:
            with suppress(OSError):
                path.unlink()
