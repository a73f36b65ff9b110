"""The `mxtrt` command. Each command imports its tools when it runs, so that `--help` is quick."""

import io
import sys
from collections.abc import Sequence

from mxtrt.cli import examine, execute, write
from mxtrt.cli.application import make_app

app = make_app(
    examine.doctor,
    examine.inspect,
    write.export,
    write.build,
    execute.run,
    execute.compare,
    execute.bench,
    write.repair,
)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line. Returns 0, 1 for a failure, or 2 for wrong usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that it cannot encode must not stop it
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(args=argv, prog_name="mxtrt")
    except SystemExit as end:
        return int(end.code or 0)
    return 0
