"""Arguments that several commands take."""

from typing import Annotated

import typer

Pids = Annotated[
    list[int] | None,
    typer.Argument(metavar="PID", min=1, help="These processes and their descendants.", show_default=False),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
