"""The command line: one thin file per command."""

import gc
import sys
from typing import Annotated

import typer

from gputap.cli.check import check
from gputap.cli.doctor import doctor
from gputap.cli.ps import ps
from gputap.cli.run import run
from gputap.cli.trace import trace
from gputap.errors import GputapError, UsageError
from gputap.report.text import make_console, plain
from gputap.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(ps)
app.command()(trace)
app.command(context_settings={"allow_interspersed_args": False})(run)
app.command()(check)
app.command()(doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gputap {__version__}")
        raise typer.Exit


@app.callback()
def gputap(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Trace a running PyTorch or CUDA job: no restart, no code change."""


def main() -> None:
    try:
        app(prog_name="gputap")
    except GputapError as error:
        console = make_console(stderr=True)
        for line in f"gputap: {error}".split("\n"):
            console.print(plain(line), soft_wrap=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        gc.freeze()  # collecting pyarrow's modules would only delay the exit
