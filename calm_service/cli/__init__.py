"""The `calm` command."""

import atexit
import gc
import io
import keyword
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from calm_service.cli import commands
from calm_service.cli.warning_lines import warning_lines
from calm_service.errors import CalmError, printable


def _print_version(wanted: bool) -> None:
    if wanted:
        print(import_module("calm_service").__version__)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fit, calibrate, score and serve models that people can read."""


def build_app(first_word: str = "") -> typer.Typer:
    """The application, with only what `first_word` needs loaded, to start quickly."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for name in [first_word] if first_word in commands.SUMMARIES else commands.SUMMARIES:
        if first_word in ("--help", "-h", "--version"):
            app.command(name, help=commands.SUMMARIES[name])(lambda: None)
        else:
            module = name + "_" * keyword.iskeyword(name)
            app.add_typer(import_module(f"{commands.__name__}.{module}").app)
    return app


def main() -> None:
    """Run the command in `sys.argv`, and print a failure as one line."""
    first_word = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if first_word != "serve":
        # Looking for garbage among freshly imported modules takes a quarter of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        # A terminal that lacks an arrow or a bar still gets the table.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warning_lines():
            build_app(first_word)(prog_name="calm")
    except BrokenPipeError:
        # The reader has gone, as `head` does; Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (CalmError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        lines = map(printable, message.split("\n"))
        sys.exit("error: " + "\n".join(lines))
