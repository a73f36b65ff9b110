"""Finding and reading a checkpoint's files, and saying what a wrong file really is."""

import os
import re
from pathlib import Path

from mxtrt.errors import ModelFileError

MAX_SYMBOL_BYTES = 128 << 20
MAX_PARAMS_BYTES = 32 << 30
HEAD_BYTES = 512
SYMBOL_SUFFIX = "-symbol.json"

_ORDER = "Give the symbol first and the weights second."
_LOOKALIKES = {
    rb"\s*\Z": "is empty. Download or export it again.",
    rb"version https://git-lfs": "is a Git LFS pointer. Run 'git lfs pull' to get the real file.",
    rb"(?i)\s*<(!doctype|html|head|body|\?xml|!--)": (
        "is an HTML page, as a failed download leaves. Download the raw file again."
    ),
    rb"\x12\x01\0{6}": f"holds weights, not a symbol. {_ORDER}",
    rb"PK\x03\x04": f"is a zip archive, not a symbol. Unpack it, unless it holds weights. {_ORDER}",
    rb"\x1f\x8b": "is compressed with gzip. Unpack it first.",
}


def lookalike(head: bytes) -> str | None:
    """The rest of a sentence about a file that starts with `head`, if it is a common mix-up."""
    head = head.removeprefix(b"\xef\xbb\xbf")
    return next((text for start, text in _LOOKALIKES.items() if re.match(start, head)), None)


def read_file(path: Path, limit: int, starts: tuple[bytes, ...] = (b"",)) -> bytes:
    """The bytes of a regular file of at most `limit` bytes.

    If it begins with none of `starts`, only its head is read, from which a parser says what it is.
    """
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise ModelFileError(f"{path} is not a regular file. Name the model's own file.")
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if not head.startswith(starts):
            return head
        if size > limit:
            too_big = f"has {size:,} bytes, and the limit is {limit:,}. Check that it is the model."
            mix_up = None if any(starts) else lookalike(head)
            raise ModelFileError(f"{path} {mix_up or too_big}")
        return path.read_bytes()
    except (OSError, ValueError, MemoryError) as error:
        reason = getattr(error, "strerror", None) or str(error) or "out of memory"
        raise ModelFileError(f"Cannot read {path}: {reason}. Check the path.") from None


def symbol_path(model: str | os.PathLike[str]) -> Path:
    """The symbol file that a path, or a checkpoint's bare prefix, stands for."""
    spelled_out = f"{os.fspath(model)}{SYMBOL_SUFFIX}"
    # Unlike Path.is_file, this answers False for a name that the system refuses.
    is_file = os.path.isfile
    return Path(spelled_out if is_file(spelled_out) and not is_file(model) else model)


def newest_params(symbol: Path) -> Path | None:
    """PREFIX-EPOCH.params with the highest epoch beside a symbol file, else PREFIX.params."""
    prefix = symbol.name.removesuffix(".json").removesuffix("-symbol")
    pattern = re.compile(re.escape(prefix) + r"(?:-([0-9]+))?\.params")
    matches = ((pattern.fullmatch(path.name), path) for path in symbol.parent.glob("*.params"))
    epochs = [(int(match[1] or -1), path) for match, path in matches if match]
    return max(epochs)[1] if epochs else None
