import io
import json
import struct
import zipfile
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrt.engine.archive import archive_bytes, read_archive, write_archive
from mxtrt.errors import ModelFileError

SAMPLE = archive_bytes({"name": "人脸"}, {"plan": b"0123456789", "empty": b""})


def sealed(data):
    """`data` with a right checksum, as only another program would write it."""
    return bytes(data[:-8]) + b"%08x" % zlib.crc32(data[:-8])


def handmade(document, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("manifest.json", document)
        archive.comment = b"mxtrt crc32 00000000"
    return sealed(file.getvalue())


@given(
    st.dictionaries(st.text(), st.one_of(st.integers(), st.text(), st.lists(st.booleans()))),
    st.dictionaries(st.text("abc/.人", min_size=1) | st.just("manifest.json"), st.binary()),
)
def test_round_trip(manifest, blobs):
    assert read_archive(archive_bytes(manifest, blobs)) == (manifest, blobs)


def test_is_a_plain_zip_and_the_same_on_disk(tmp_path):
    path, weights = tmp_path / "a.mxtrt", np.arange(6.0).reshape(2, 3)
    write_archive(path, {"a": 1}, {"w": weights.data})
    assert path.read_bytes() == archive_bytes({"a": 1}, {"w": weights.tobytes()})
    assert read_archive(path) == ({"a": 1}, {"w": weights.tobytes()})
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("manifest.json")) == {"format": 1, "manifest": {"a": 1}}
        assert archive.read("blobs/w") == weights.tobytes()


def test_reads_the_zip64_records_of_large_files(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16)
    blobs = {"a": b"a" * 100, "b": b"b" * 100}
    data = archive_bytes({}, blobs)
    assert b"PK\x06\x06" in data
    assert read_archive(data) == ({}, blobs)


def test_every_changed_byte_and_every_cut_is_found():
    for place in range(len(SAMPLE)):
        changed = bytearray(SAMPLE)
        changed[place] ^= 0x20
        for data in (bytes(changed), SAMPLE[:place]):
            with pytest.raises(ModelFileError):
                read_archive(data)


def test_wrong_headers_under_a_right_checksum_give_an_error_or_a_result():
    refused = 0
    for place in range(len(SAMPLE) - 8):
        for patch in (b"\xff" * 4, b"\0" * 4, b"\x7f"):
            changed = bytearray(SAMPLE)
            changed[place : place + len(patch)] = patch
            try:
                _, blobs = read_archive(sealed(changed))
            except ModelFileError:
                refused += 1
            else:
                assert all(len(blob) < len(SAMPLE) for blob in blobs.values())
    assert refused > len(SAMPLE)


def claiming_gigabytes():
    data = bytearray(SAMPLE)
    struct.pack_into("<II", data, data.index(b"PK\x01\x02") + 20, 2**32 - 2, 2**32 - 2)
    return sealed(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"<html>", "not a model saved by mxtrt"),
        (SAMPLE[:-1], "cut short"),
        (SAMPLE.replace(b"01234", b"43210"), "damaged"),
        (handmade('{"format": 2}'), "format 2, and this mxtrt reads format 1. Upgrade"),
        (handmade('{"format": 1, "manifest": []}'), "malformed"),
        (handmade("[" * 1_000_000), "malformed"),
        (handmade(" " * 1_000_000, zipfile.ZIP_DEFLATED), "compressed"),
        (claiming_gigabytes(), "past the end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_names_the_file_and_the_cause(tmp_path, data, cause):
    path = tmp_path / "bad.mxtrt"
    path.write_bytes(data)
    with pytest.raises(ModelFileError, match=f"bad.mxtrt.*{cause}"):
        read_archive(path)


def test_a_missing_file(tmp_path):
    with pytest.raises(ModelFileError, match=r"absent.*No such file"):
        read_archive(tmp_path / "absent")
