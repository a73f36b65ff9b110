"""Makes a typer application of plain functions, and gives each the shared options it asks for."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from mxtrt.cli import options
from mxtrt.cli.console import reporting
from mxtrt.version import __version__

Command = Callable[..., None]
C = TypeVar("C", bound=Command)

_shared_by: dict[Command, tuple[str, ...]] = {}


def takes_model(*shared: str) -> Callable[[C], C]:
    """The command's first argument is a Request, from MODEL and these of `options.request`'s."""

    def note(function: C) -> C:
        _shared_by[function] = ("model", *shared)
        return function

    return note


def make_app(*commands: Command) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for function in commands:
        app.command(function.__name__, help=inspect.getdoc(function))(_wrapped(function))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mxtrt {__version__}")
        raise typer.Exit


_Version = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version."),
]


def _root(
    version: _Version = False,
    verbose: options.Verbose = False,
    traceback: options.Traceback = False,
) -> None:
    """Run MXNet models on TensorRT.

    A MODEL is a PREFIX-symbol.json, an ONNX file, a saved model or a plain plan.
    """


def _wrapped(function: Command) -> Command:
    shared = _shared_by.get(function, ())
    offered = inspect.signature(options.request).parameters
    own = list(inspect.signature(function).parameters.values())[bool(shared) :]

    def command(
        context: typer.Context,
        verbose: options.Verbose = False,
        traceback: options.Traceback = False,
        **given: Any,
    ) -> None:
        before = context.find_root().params
        with reporting(verbose or before["verbose"], traceback or before["traceback"]):
            request = [options.request(**{n: given.pop(n) for n in shared})] if shared else []
            function(*request, **given)

    *everywhere, _ = inspect.signature(command).parameters.values()
    first, rest = [offered[name] for name in shared[:1]], [offered[name] for name in shared[1:]]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*first, *own, *rest, *everywhere)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
