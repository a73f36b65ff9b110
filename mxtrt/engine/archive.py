"""The container of saved models and cache entries.

It is a zip file with no compression. `manifest.json` holds `{"format": 1, "manifest": {...}}`, and
each blob is `blobs/NAME`. The zip's comment, and so the file, ends in `mxtrt crc32 ` and eight hex
digits: the CRC-32 of every byte before those digits. Every format version keeps that ending and
the `format` key.
"""

import io
import json
import os
import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mxtrt.errors import ModelFileError
from mxtrt.files import PathLike, atomic_write
from mxtrt.program import Blob

FORMAT = 1
MAX_MANIFEST_BYTES = 256 << 20

Contents = tuple[dict[str, Any], dict[str, memoryview]]

_MANIFEST, _BLOBS = "manifest.json", "blobs/"
_MARK, _DIGITS = b"mxtrt crc32 ", 8
_ZIP_MAGIC = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the name and of the extra field


def looks_like_archive(head: bytes) -> bool:
    """Whether a file that starts with these bytes, four or more, may be an archive."""
    return head.startswith(_ZIP_MAGIC)


def write_archive(path: PathLike, manifest: Mapping[str, Any], blobs: Mapping[str, Blob]) -> None:
    """Writes atomically. `manifest` is anything that JSON can hold."""
    with atomic_write(path) as file:
        _write(file, manifest, blobs)


def archive_bytes(manifest: Mapping[str, Any], blobs: Mapping[str, Blob]) -> bytes:
    """What `write_archive` would write."""
    file = io.BytesIO()
    _write(file, manifest, blobs)
    return file.getvalue()


def read_archive(source: PathLike | bytes) -> Contents:
    """The manifest and the blobs of a file, or of its bytes. Blobs are views of one buffer."""
    name = "the saved model" if isinstance(source, bytes) else os.fspath(source)
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            return _read(file, name)
    except OSError as error:
        raise ModelFileError(f"cannot read {name}: {error.strerror}. Check the path") from error
    except MemoryError:
        raise ModelFileError(f"{name} is larger than this machine's free memory") from None


def _write(file: BinaryIO, manifest: Mapping[str, Any], blobs: Mapping[str, Blob]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = _MARK + bytes(_DIGITS)
        # A bare ZipInfo has a fixed date, so the same contents give the same file.
        text = json.dumps({"format": FORMAT, "manifest": manifest})
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for name, blob in blobs.items():
            archive.writestr(zipfile.ZipInfo(_BLOBS + name), np.frombuffer(blob, np.uint8).data)
    end, checksum = file.seek(-_DIGITS, os.SEEK_END), 0
    file.seek(0)
    while chunk := file.read(min(1 << 22, end - file.tell())):
        checksum = zlib.crc32(chunk, checksum)
    file.write(b"%08x" % checksum)


def _read(file: BinaryIO, name: str) -> Contents:
    data = _checked_bytes(file, name)
    try:
        with zipfile.ZipFile(file) as archive:
            members = {info.filename: _member(data, info) for info in archive.infolist()}
        if len(members[_MANIFEST]) > MAX_MANIFEST_BYTES:
            raise ValueError(f"its manifest is over {MAX_MANIFEST_BYTES >> 20} MiB")
        document = json.loads(bytes(members.pop(_MANIFEST)))
        if document["format"] > FORMAT:
            raise ModelFileError(
                f"{name} is in format {document['format']}, and this mxtrt reads format {FORMAT}. "
                "Upgrade mxtrt, or save the model again with this version"
            )
        manifest = {**document["manifest"]}
    except (
        zipfile.BadZipFile,
        struct.error,
        LookupError,
        OverflowError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise ModelFileError(f"{name} is malformed ({error}). Save the model again") from error
    return manifest, {key.removeprefix(_BLOBS): blob for key, blob in members.items()}


def _checked_bytes(file: BinaryIO, name: str) -> memoryview:
    if not looks_like_archive(file.read(len(_ZIP_MAGIC))):
        cause = "is not a model saved by mxtrt" if file.tell() else "is empty"
        raise ModelFileError(f"{name} {cause}. Make one with model.save()")
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - len(_MARK) - _DIGITS))
    if file.read(len(_MARK)) != _MARK:
        raise ModelFileError(
            f"{name} is cut short, or is a zip file that mxtrt did not save. Copy or save it again"
        )
    # NumPy asks for huge pages, which makes a large read three times as fast as read().
    data = np.empty(size, np.uint8).data
    file.seek(0)
    file.readinto(data)  # type: ignore[attr-defined]
    if data[-_DIGITS:] != b"%08x" % zlib.crc32(data[:-_DIGITS]):
        raise ModelFileError(f"{name} is damaged: its checksum is wrong. Copy or save it again")
    return data.toreadonly()


def _member(data: memoryview, info: zipfile.ZipInfo) -> memoryview:
    lengths = _LOCAL_HEADER.unpack_from(data, info.header_offset)
    start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
    if info.compress_type != zipfile.ZIP_STORED or start + info.file_size > len(data):
        raise ValueError(f"{info.filename!r} is compressed, or runs past the end")
    return data[start : start + info.file_size]
