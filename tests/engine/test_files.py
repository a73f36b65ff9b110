import os

import pytest

from mxtrt.errors import ModelFileError
from mxtrt.files import atomic_write


def write(path, data):
    with atomic_write(path) as file:
        file.write(data)


def test_makes_folders_and_follows_the_umask(tmp_path):
    path = tmp_path / "模型 1" / ("n" * 250)
    previous = os.umask(0o027)
    try:
        write(path, b"new")
    finally:
        os.umask(previous)
    assert path.read_bytes() == b"new"
    assert path.stat().st_mode & 0o777 == 0o640
    assert list(path.parent.iterdir()) == [path]


def test_keeps_a_link_and_the_permissions_of_its_file(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o600)
    link.symlink_to(real)
    write(link, b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o600)


def test_ctrl_c_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("", "folder"), ("pipe", "device"), ("file/inner", "is a file, not a folder")],
)
def test_names_what_is_in_the_way(tmp_path, name, cause):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ModelFileError, match=f"cannot write {tmp_path / name}: .*{cause}"):
        write(tmp_path / name, b"new")
