"""`gputap check` in the terminal."""

from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gputap.report.text import plain
from gputap.trace.findings import Finding

STYLES = {"error": "red", "warning": "yellow", "note": "dim"}


def print_findings(console: Console, file: Path, findings: list[Finding]) -> None:
    verdict = ("unsound", "red") if any(each.severity == "error" for each in findings) else ("sound  ", "green")
    console.print(Text.assemble(verdict, "  ", plain(str(file))), soft_wrap=True)
    table = Table.grid(padding=(0, 2))
    for finding in findings:
        table.add_row(plain(f"  {finding.severity}", STYLES[finding.severity]), finding.code, plain(finding.message))
    if findings:
        console.print(table)
