"""Which mxtrt this is."""

from functools import cache

__version__ = "0.1.6"


@cache
def revision() -> str:
    """The version and a checksum of the code, as in 0.1.0+1a2b3c4d.

    Installs from git share a version, and an engine must not outlive the code that made it.
    """
    import zlib
    from pathlib import Path

    checksum = 0
    for path in sorted(Path(__file__).parent.rglob("*")):
        if path.suffix in (".py", ".cu"):
            checksum = zlib.crc32(path.read_bytes(), checksum)
    return f"{__version__}+{checksum:08x}"
