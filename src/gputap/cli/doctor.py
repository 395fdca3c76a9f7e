import json

import typer
from rich.table import Table

from gputap.capture.diagnosis import Check, diagnose_host, diagnose_process
from gputap.capture.selection import select
from gputap.cli.options import Json, Pids
from gputap.jobs.gpus import driver_cuda_version
from gputap.report.text import make_console, plain

STYLES = {"ok": "green", "warning": "yellow", "problem": "red"}


def doctor(pids: Pids = None, as_json: Json = False) -> None:
    """Say what will and will not work here, or for these processes, and how to fix it."""
    driver = driver_cuda_version()
    checks: list[tuple[int | None, Check]] = [(None, check) for check in diagnose_host(driver)]
    if pids:
        members, unmatched = select(pids)
        for member in members:
            if member.role == "worker":
                checks += [(member.pid, check) for check in diagnose_process(member.evidence, driver)]
        checks += [(row["pid"], Check("process", "problem", row["reason"] or "")) for row in unmatched]
    if as_json:
        print(json.dumps({"checks": [{"pid": pid, **check._asdict()} for pid, check in checks]}, indent=2))
    else:
        table = Table.grid(padding=(0, 2))
        for pid, check in checks:
            table.add_row(
                plain(check.status, STYLES[check.status]), str(pid or "host"), check.topic, plain(check.message)
            )
        make_console().print(table)
    raise typer.Exit(int(any(check.status == "problem" for _, check in checks)))
