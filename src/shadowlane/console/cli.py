"""The `shadowlane` command. Exit status 1 means that it could not be done, and 2 that the input was bad."""

import atexit
import gc
import io
import sys
from importlib import import_module
from typing import Annotated

import typer

from shadowlane.console.commands.client import Failed
from shadowlane.console.commands.output import printable
from shadowlane.core.errors import UserError

_MODULES = (
    *(
        f"commands.{name}"
        for name in ("demo", "serving", "doctor", "draft_tools", "reports", "control", "scoring")
    ),
    "offline",
    *(f"commands.{name}" for name in ("replay", "cases", "export")),
)
"""In the order of the help."""
_URGENT = ("commands.control", "commands.reports")


def build(command: str | None = None) -> typer.Typer:
    """With every command, unless `command` is one that on-call waits for."""
    # Tracebacks stay plain: the pretty ones show local variables, and those hold tokens.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(shadowlane)
    for module in _URGENT:
        for known in _commands_of(module).registered_commands:
            if known.callback and known.callback.__name__ == command:
                app.registered_commands.append(known)
                return app
    for module in _MODULES:
        app.add_typer(_commands_of(module))
    return app


def _commands_of(module: str) -> typer.Typer:
    commands: typer.Typer = import_module(f"shadowlane.console.{module}").app
    return commands


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("shadowlane"))
        raise typer.Exit


def shadowlane(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Shadow, A/B test and roll back versions of an LLM agent."""


def main() -> None:
    if isinstance(
        sys.stdout, io.TextIOWrapper
    ):  # an answer must not fail on a terminal that lacks a character
        sys.stdout.reconfigure(errors="backslashreplace")
    # A command is over so soon that collecting garbage, above all at exit, would be a sixth of its time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        build(sys.argv[1] if sys.argv[1:] else None)(prog_name="shadowlane")
    except (UserError, Failed) as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) and error.status < 500 else 1)
