import contextlib
import json
import os
import sys
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from gputap.capture import Manifest, capture
from gputap.capture.api import Progress
from gputap.capture.manifest import exit_status
from gputap.capture.selection import SeveralJobsError
from gputap.capture.settings import DEFAULT_DURATION
from gputap.cli.options import Json, Pids
from gputap.jobs.discover import Job
from gputap.report.capture import print_capture
from gputap.report.text import make_console, plain


class Level(Enum):
    kernels = "kernels"
    ops = "ops"
    full = "full"


class Detach(Enum):
    auto = "auto"
    never = "never"


def trace(
    pids: Pids = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="DIR", readable=False, help="Where to write. [default: gputap-DATE-TIME]"
        ),
    ] = None,
    duration: Annotated[
        str, typer.Option(metavar="TIME", help="How long to record: 500ms, 2s, 1m.")
    ] = DEFAULT_DURATION,
    level: Annotated[Level, typer.Option(help="GPU work only, torch ops only, or both with CUDA calls.")] = Level.full,
    all_processes: Annotated[bool, typer.Option("--all", help="Trace launchers and helpers too.")] = False,
    detach: Annotated[Detach, typer.Option(help="Take CUPTI out afterwards, where that is safe.")] = Detach.auto,
    cupti: Annotated[Path | None, typer.Option(help="The libcupti.so for a job that has none loaded.")] = None,
    allow_untested: Annotated[
        bool, typer.Option("--allow-untested", help="Use a torch or CUPTI of unknown layout. May crash the job.")
    ] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Also save the undecoded records, for a bug report.")] = False,
    as_json: Json = False,
) -> None:
    """Trace the workers of a running job. With no PID: the one job that is running."""
    messages = make_console(stderr=True)
    # Importing numpy would otherwise start a spinning thread on each of the job's cores.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

    def capture_of(chosen: list[int]) -> Manifest:
        with _progress_display(messages) as progress:
            return capture(
                chosen,
                output,
                duration=duration,
                level=level.value,
                all_processes=all_processes,
                detach=detach.value,
                cupti=cupti,
                allow_untested=allow_untested,
                raw=raw,
                progress=progress,
            )

    try:
        manifest = capture_of(pids or [])
    except SeveralJobsError as error:
        if as_json or not (sys.stdin and sys.stdin.isatty() and messages.is_terminal):
            raise
        manifest = capture_of([root.pid for root in _ask_which(messages, error.jobs).roots])
    status = exit_status(manifest)
    if as_json:
        print(json.dumps(manifest, indent=2))
    print_capture(messages if as_json or status == 1 else make_console(), manifest)
    raise typer.Exit(status)


def _ask_which(console: Console, jobs: list[Job]) -> Job:
    for number, job in enumerate(jobs, 1):
        console.print(
            plain(f"{number:>3}  pid {job.roots[0].pid}  {job.roots[0].evidence.command}"),
            no_wrap=True,
            overflow="ellipsis",
        )
    while not 1 <= (number := typer.prompt("Which job", type=int, err=True)) <= len(jobs):
        console.print(f"Type a number from 1 to {len(jobs)}.")
    return jobs[number - 1]


@contextlib.contextmanager
def _progress_display(console: Console) -> Iterator[Progress]:
    if not console.is_terminal:
        stages: set[str] = set()

        def announce(stage: str, done: float) -> None:
            if stage not in stages:
                stages.add(stage)
                console.print(f"{stage.capitalize()}...")

        yield announce
        return
    from rich import progress

    columns = progress.TextColumn("{task.description:<10}"), progress.BarColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Looking", total=1.001)  # never quite full, which would stop its clock
        yield lambda stage, done: bar.update(task, description=stage.capitalize(), completed=done)
