"""`gputap ps` in the terminal."""

from typing import TypedDict

from rich.console import Console
from rich.table import Table

from gputap.report.text import plain


class Listed(TypedDict):
    pid: int
    rank: int | None
    role: str
    command: str
    job: int  # the pid of the job's first process
    parent: int | None
    evidence: str
    gpus: list[int]
    attachable: bool
    reason: str | None


def print_processes(console: Console, processes: list[Listed]) -> None:
    """`processes` has each parent before its children."""
    cells = [["PID", "ROLE", "RANK", "GPU", "ATTACH"]]
    stems: dict[int | None, str] = {}
    last_child = {process["parent"]: process["pid"] for process in processes}
    for process in processes:
        parent, is_last = process["parent"], last_child[process["parent"]] == process["pid"]
        branch, stem = ("", "") if parent is None else ("└─ ", "   ") if is_last else ("├─ ", "│  ")
        stems[process["pid"]] = stems.get(parent, "") + stem
        cells.append(
            [
                f"{stems.get(parent, '')}{branch}{process['pid']}",
                process["role"],
                "-" if process["rank"] is None else str(process["rank"]),
                ",".join(map(str, process["gpus"])) or "-",
                "yes" if process["attachable"] else "no",
            ]
        )
    table = Table(box=None, header_style="dim", pad_edge=False)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for heading, width in zip(cells[0], widths, strict=True):
        table.add_column(heading, no_wrap=True, width=width)
    table.add_column("COMMAND", no_wrap=True, overflow="ellipsis", max_width=max(10, console.width - sum(widths) - 11))
    for position, (process, row) in enumerate(zip(processes, cells[1:], strict=True)):
        if position and process["job"] != processes[position - 1]["job"]:
            table.add_row()
        program, _, arguments = process["command"][:1000].partition(" ")
        command = plain(f"{program.rpartition('/')[2]} {arguments}")
        table.add_row(*row, command, style="" if process["role"] == "worker" else "dim")
    console.print(table)
    for process in processes:
        if process["reason"]:
            console.print(plain(f"{process['pid']}: {process['reason']}", "yellow"))
