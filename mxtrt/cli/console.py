"""Results go to stdout. Warnings, errors and the log go to stderr. All of it is plain text."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import print_exc
from typing import Any

import typer

from mxtrt.errors import MxtrtError, MxtrtWarning
from mxtrt.tools.text import to_json

_INTERRUPTED = 130


def show(result: Any, as_json: bool) -> None:
    print(to_json(result, indent=2) if as_json else result, flush=True)


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {message}", file=sys.stderr)


@contextmanager
def reporting(verbose: bool, traceback: bool) -> Iterator[None]:
    """Turns each warning into one message, and an error into one message and an exit status."""
    try:
        with _plain_warnings(verbose), _log(verbose):
            yield
    except (typer.Exit, typer.BadParameter, BrokenPipeError):
        raise
    except KeyboardInterrupt:
        complain("error", "interrupted")
        raise typer.Exit(_INTERRUPTED) from None
    except Exception as error:
        if traceback:
            print_exc()
        elif isinstance(error, (MxtrtError, OSError)):
            complain("error", error)
        else:
            complain("error", f"{type(error).__name__}: {error}. --traceback shows where")
        raise typer.Exit(1) from None


@contextmanager
def _plain_warnings(verbose: bool) -> Iterator[None]:
    seen = set()

    def show_once(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if (verbose or issubclass(category, MxtrtWarning)) and str(message) not in seen:
            seen.add(str(message))
            complain("warning", message)

    with warnings.catch_warnings():
        warnings.simplefilter("always", MxtrtWarning)
        warnings.showwarning = show_once
        yield


@contextmanager
def _log(verbose: bool) -> Iterator[None]:
    logger, handler = logging.getLogger("mxtrt"), logging.StreamHandler()
    level = logger.level
    if verbose:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
