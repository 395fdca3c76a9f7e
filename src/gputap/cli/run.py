from typing import Annotated

import typer

from gputap.attach.preload import exec_with_recorder
from gputap.report.text import make_console, plain


def run(command: Annotated[list[str], typer.Argument(metavar="-- CMD ...", show_default=False)]) -> None:
    """Run a command so that `gputap trace` needs no ptrace for it or its descendants."""
    try:
        exec_with_recorder(command)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        make_console(stderr=True).print(plain(f"gputap: cannot run {command[0]!r}: {cause}"), soft_wrap=True)
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None  # as a shell does
