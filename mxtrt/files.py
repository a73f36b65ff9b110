"""Writing a file so that a crash leaves either the old one or the new one."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mxtrt.errors import ModelFileError

PathLike = str | os.PathLike[str]
PATH_TYPES = (str, os.PathLike)  # the same, as isinstance takes it

# The names of unfinished files. Only a process that is killed outright leaves one behind.
UNFINISHED_GLOB = ".mxtrt-*.unfinished"


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file, open to write and read, that takes the place of `path` when the block ends.

    Missing folders are made, and a symbolic link is written through.
    """
    target = Path(os.path.realpath(path))
    unfinished = target.parent / UNFINISHED_GLOB.replace("*", secrets.token_hex(8))
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            if not stat.S_ISREG(target.stat().st_mode):
                raise OSError("it is a folder or a device, not a file")
        target.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("x+b") as file:
            with suppress(OSError):
                unfinished.chmod(target.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(target)
    except OSError as error:
        cause = error.strerror or str(error)
        if isinstance(error, FileExistsError):
            cause = f"{error.filename} is a file, not a folder"
        raise ModelFileError(
            f"cannot write {path}: {cause}. Choose a file in a writable folder with free space"
        ) from error
    finally:
        with suppress(OSError):
            unfinished.unlink()
