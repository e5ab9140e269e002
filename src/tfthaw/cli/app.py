"""The frame around the commands: their list, their help, and how each of them can end."""

import atexit
import functools
import gc
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated, Any, NoReturn

import typer

from tfthaw.cli.terminal import printable
from tfthaw.errors import TfthawError
from tfthaw.garbage import OBJECTS_BETWEEN_COLLECTIONS

# tfthaw.cli.NAME holds the function NAME. Its docstring is its help, and ends with "Examples:".
# It imports what it needs inside the function, so that `tfthaw --help` stays quick.
COMMANDS: list[str] = [
    "show",
    "verify",
    "diff",
    "run",
    "compare",
    "profile",
    "convert",
    "edit",
    "average",
    "predict",
    "serve",
]

_FAILURE_STATUS = {"diff": 2, "compare": 2}  # as in diff(1), where 1 means "they differ"
_INTERRUPTED_STATUS = 130  # 128 + SIGINT, as a shell reports it
_CLOSED_PIPE_STATUS = 141  # 128 + SIGPIPE


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tfthaw {version('tfthaw')}")
        raise typer.Exit


def _tfthaw(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Open, inspect, edit, run and convert TensorFlow model files without TensorFlow.

    Examples:
      tfthaw show model
      tfthaw show --help
    """


def _help(function: Callable[..., None]) -> str:
    """The docstring, marked so that paragraphs with indented lines are not wrapped again."""
    paragraphs = (inspect.getdoc(function) or "").split("\n\n")
    return "\n\n".join(f"\b\n{text}" if "\n " in f"\n{text}" else text for text in paragraphs)


def _fail(message: str, status: int) -> NoReturn:
    # Further lines are indented, so that a line break in a name cannot pass for another message.
    lines = [printable(line.removeprefix("  ")) for line in message.split("\n")]
    print("tfthaw:", "\n  ".join(lines), file=sys.stderr)
    raise typer.Exit(status)


def _flush_output() -> None:
    """A closed pipe or a full disk must show now, and not again when Python flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _with_clean_errors(command: Callable[..., None], status: int) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            try:
                command(**arguments)
            finally:
                _flush_output()
        except TfthawError as error:
            _fail(str(error), status)
        except BrokenPipeError:
            raise typer.Exit(_CLOSED_PIPE_STATUS) from None
        except OSError as error:
            _fail(f"{error.filename}: " * bool(error.filename) + f"{error.strerror or error}.", status)
        except MemoryError:
            _fail("ran out of memory. Try smaller inputs, or a machine with more memory.", status)
        except KeyboardInterrupt:
            _fail("interrupted.", _INTERRUPTED_STATUS)

    return guarded


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(help=_help(_tfthaw))(_tfthaw)
    for name in names:
        module = import_module(f"tfthaw.cli.{name}")
        command = getattr(module, name)
        add = app.command(name, cls=getattr(module, "Command", None), help=_help(command))
        add(_with_clean_errors(command, _FAILURE_STATUS.get(name, 1)))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # spares the last collections, which take a tenth of a short command's time
    named = [name for name in arguments[:1] if name in COMMANDS]
    build_app(named or COMMANDS)(arguments, prog_name="tfthaw")
