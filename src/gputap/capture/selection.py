"""Which processes a capture is about."""

from collections.abc import Sequence

from gputap.capture.manifest import ProcessRow
from gputap.errors import GputapError
from gputap.jobs.discover import Job, find_jobs, is_above_any
from gputap.jobs.process import Process
from gputap.jobs.roles import Member


class SeveralJobsError(GputapError):
    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = jobs
        lines = [
            f"  {' '.join(str(root.pid) for root in job.roots)}  {job.roots[0].evidence.command[:100]}" for job in jobs
        ]
        super().__init__("\n".join([f"{len(jobs)} jobs are running. Name one by its PID:", *lines]))


def select(pids: Sequence[int]) -> tuple[list[Member], list[ProcessRow]]:
    """The members of the jobs, and a row for each named pid that leads to none."""
    jobs = find_jobs(pids)
    if not pids and not jobs:
        raise GputapError(
            "No PyTorch or CUDA process was found. If the job is another user's, use sudo; if it is still starting, "
            "wait until it has imported torch."
        )
    if not pids and len(jobs) > 1:
        raise SeveralJobsError(jobs)
    members = [member for job in jobs for member in job.members]
    return members, [_unmatched(pid) for pid in dict.fromkeys(pids) if not is_above_any(pid, members)]


def _unmatched(pid: int) -> ProcessRow:
    reason = f"There is no process {pid}: it has exited, or is in another container. `gputap ps` lists the jobs."
    command = ""
    try:
        if process := Process.find(pid):
            command, owner = " ".join(process.arguments), int(process.status()["Tgid"])
            reason = (
                "Neither it nor a descendant has loaded PyTorch or CUDA. `gputap ps` lists the processes that have."
            )
            if owner != pid:
                reason = f"It is a thread of process {owner}. Name that instead."
    except OSError:
        pass
    return ProcessRow(
        pid=pid,
        rank=None,
        role="worker",
        status="failed",
        reason=reason,
        file=None,
        command=command,
        notes=[],
        overview=None,
    )
