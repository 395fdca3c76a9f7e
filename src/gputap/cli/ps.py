import json

import typer

from gputap.attach.obstacles import obstacle
from gputap.cli.options import Json, Pids
from gputap.jobs.discover import find_jobs
from gputap.jobs.gpus import gpus_by_pid, gpus_of
from gputap.report.processes import Listed, print_processes
from gputap.report.text import make_console


def ps(pids: Pids = None, as_json: Json = False) -> None:
    """List the PyTorch and CUDA processes, as a tree per job. Nothing is attached."""
    jobs = find_jobs(pids or ())
    on_gpu = any(member.evidence.has_gpu_context for job in jobs for member in job.members)
    gpus = gpus_by_pid() if on_gpu else {}
    processes = [
        Listed(
            pid=member.pid,
            rank=member.rank,
            role=member.role,
            command=member.evidence.command,
            job=job.roots[0].pid,
            parent=member.parent.pid if member.parent else None,
            evidence=member.why,
            gpus=gpus_of(member.evidence, gpus),
            attachable=(reason := obstacle(member.evidence)) is None,
            reason=reason,
        )
        for job in jobs
        for member in job.members
    ]
    if as_json:
        print(json.dumps({"processes": processes}, indent=2))
    elif processes:
        print_processes(make_console(), processes)
    if not processes:
        make_console(stderr=True).print("No PyTorch or CUDA process was found. To see other users', use sudo.")
        raise typer.Exit(1)
