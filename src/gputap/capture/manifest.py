"""The account of a capture: what became of each process."""

from typing import Any, Literal, TypedDict

from gputap.jobs.roles import Member, Role

VERSION = 1
FILE_NAME = "manifest.json"

Status = Literal["ok", "partial", "skipped", "failed"]


class ProcessRow(TypedDict):
    pid: int
    rank: int | None
    role: Role
    status: Status
    reason: str | None
    file: str | None
    command: str
    notes: list[str]  # worth knowing, but no fault in the trace
    overview: dict[str, Any] | None


class Manifest(TypedDict):
    version: int
    directory: str
    processes: list[ProcessRow]


def row_for(member: Member, status: Status, reason: str | None) -> ProcessRow:
    return ProcessRow(
        pid=member.pid,
        rank=member.rank,
        role=member.role,
        status=status,
        reason=reason,
        file=None,
        command=member.evidence.command,
        notes=[],
        overview=None,
    )


def exit_status(manifest: Manifest) -> int:
    rows = manifest["processes"]
    if not any(row["file"] for row in rows):
        return 1
    in_order = (row["status"] == "ok" or (row["status"] == "skipped" and row["role"] != "worker") for row in rows)
    return 0 if all(in_order) else 3
