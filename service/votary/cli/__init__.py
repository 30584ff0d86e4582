"""The `votary` command. Only the module of the command that runs is imported, so start-up is quick.

A command is a function or a `typer.Typer` group. It fails by raising `VotaryError` or `OSError`, which
becomes one line on standard error and exit status 1.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ensembles.errors import VotaryError
from votary import __version__
from votary.cli.output import note, say

# name: (module in this package, attribute)
COMMANDS = {
    "demo": ("demo", "demo"),
    "serve": ("serve", "serve"),
    "check": ("check", "check"),
    "predict": ("predict", "predict"),
    "compare": ("compare", "compare"),
    "train": ("train", "train"),
    "list": ("changes", "list_ensembles"),
    "apply": ("changes", "apply"),
    "swap": ("changes", "swap"),
    "versions": ("changes", "versions"),
    "rollback": ("changes", "rollback"),
    "experiment": ("experiment", "experiment"),
    "feedback": ("feedback", "feedback"),
}
SERVING_COMMANDS = ("demo", "serve")


def main() -> None:
    try:
        _build(sys.argv[1:2])(prog_name="votary")
    except VotaryError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))


def _build(first: list[str]) -> typer.Typer:
    """The application, with only the command that the `first` argument names, or else with all."""
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_votary)
    for name in [name for name in first if name in COMMANDS] or COMMANDS:
        module, attribute = COMMANDS[name]
        command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        elif name in SERVING_COMMANDS:
            app.command(name)(_refusing_windows(command))
        else:
            app.command(name)(command)
    return app


def _refusing_windows(command: Callable[..., None]) -> Callable[..., None]:
    """The server needs POSIX file locks and signals, so importing it on Windows would end in a traceback."""

    @functools.wraps(command)
    def checked(**options: Any) -> None:
        if sys.platform == "win32" and not options.get("build_only"):
            raise VotaryError("The server does not run on Windows. Run it in WSL, or use the Docker image.")
        command(**options)

    return checked


def _show_version(given: bool) -> None:
    if given:
        say(f"votary {__version__}")
        raise typer.Exit


def _votary(
    _: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Serve ensembles of saved models. Start with: votary demo"""


def _fail(message: str) -> None:
    note("Error: " + " ".join(message.splitlines()))
    sys.exit(1)
