"""A capture's outcome in the terminal."""

from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gputap.capture.manifest import Manifest, ProcessRow
from gputap.report.text import counted, duration, plain

STYLES = {"ok": "green", "partial": "yellow", "skipped": "dim", "failed": "red"}
MOST_OVERVIEWS = 2


def print_capture(console: Console, manifest: Manifest) -> None:
    rows = manifest["processes"]
    for row in rows:
        console.print(
            Text.assemble((f"{row['status']:<8}", STYLES[row["status"]]), _title(row), _headline(row["overview"]))
        )
        for line in filter(None, [row["reason"], *row["notes"]]):
            console.print(
                Padding.indent(plain(line, "" if line == row["reason"] and row["role"] == "worker" else "dim"), 8)
            )
    traced = [row for row in rows if row["overview"]]
    for row in traced[:MOST_OVERVIEWS]:
        _print_overview(console, _title(row), row["overview"] or {})
    if len(traced) > MOST_OVERVIEWS:
        console.print(f"\nThe same figures for the other {len(traced) - MOST_OVERVIEWS} are in manifest.json.")
    if traced:
        console.print(plain(f"{counted(len(traced), 'trace')} in {manifest['directory']}"), soft_wrap=True)
        console.print("Open one at https://ui.perfetto.dev", style="dim")


def _title(row: ProcessRow) -> str:
    return f"{row['role'] if row['rank'] is None else 'rank ' + str(row['rank'])} (pid {row['pid']})"


def _headline(overview: dict[str, Any] | None) -> str:
    if not overview:
        return ""
    parts = [duration(overview["span_us"])]
    if overview["steps"]:
        parts.append(f"{counted(overview['steps'], 'step')}, median {duration(overview['median_step_us'])}")
    if overview["gpu_busy_us"] is not None:
        parts.append(f"GPU busy {overview['gpu_busy_us'] / max(overview['span_us'], 1e-3):.0%}")
    return ": " + ", ".join(parts)


def _print_overview(console: Console, title: str, overview: dict[str, Any]) -> None:
    console.print(f"\nWhere the time goes in {title}", style="bold")
    for heading, entries in ("on the CPU (self time)", overview["top_cpu"]), ("on the GPU", overview["top_gpu"]):
        if not entries:
            continue
        table = Table(box=None, header_style="dim")
        for column, width in ("share", 5), ("time", 8), ("calls", 7):
            table.add_column(column, justify="right", width=width, no_wrap=True)
        table.add_column(heading, no_wrap=True, overflow="ellipsis", max_width=max(20, console.width - 29))
        for entry in entries:
            share = entry["time_us"] / max(overview["span_us"], 1e-3)
            table.add_row(f"{share:.0%}", duration(entry["time_us"]), str(entry["count"]), plain(entry["name"][:400]))
        console.print(table)
    console.print()
