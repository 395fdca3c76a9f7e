"""Finds the PyTorch and CUDA processes, and groups them into jobs."""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from gputap.jobs.evidence import examine, uses_torch_or_cuda
from gputap.jobs.process import Process, all_processes
from gputap.jobs.roles import Member, assign_roles


@dataclass
class Job:
    roots: list[Member]

    @property
    def members(self) -> list[Member]:
        return [member for root in self.roots for member in root.family()]


def find_jobs(pids: Sequence[int] = ()) -> list[Job]:
    """The jobs among `pids` and their descendants, or among all processes."""
    processes = all_processes()
    members: dict[int, Member] = {}
    for process in processes.values():
        if process.pid == os.getpid() and process.pid not in pids:
            continue
        if pids and not any(each.pid in pids for each in _lineage(process, processes)):
            continue
        uses = uses_torch_or_cuda(process)
        if uses is False or (uses is None and not _may_be_a_job(process, named=process.pid in pids)):
            continue
        if evidence := examine(process):
            members[process.pid] = Member(evidence)

    jobs: dict[Hashable, Job] = {}
    for _, member in sorted(members.items()):
        above = list(_lineage(member.evidence.process, processes))[1:]
        member.parent = next((members[each.pid] for each in above if each.pid in members), None)
        if member.parent:
            member.parent.children.append(member)
        else:
            jobs.setdefault(_job_key(member, above), Job([])).roots.append(member)
    assign_roles([root for job in jobs.values() for root in job.roots])
    return list(jobs.values())


def is_above_any(pid: int, among: Iterable[Member]) -> bool:
    """Whether any of these is `pid` or descends from it."""
    processes = all_processes()
    return any(each.pid == pid for member in among for each in _lineage(member.evidence.process, processes))


def _lineage(process: Process, processes: dict[int, Process]) -> Iterator[Process]:
    """Itself, its parent, and so on."""
    seen = set()
    while process.pid not in seen:
        seen.add(process.pid)
        yield process
        process = processes.get(process.parent, process)


def _may_be_a_job(process: Process, *, named: bool) -> bool:
    """For a process whose libraries we may not see. Its threads' names are public."""
    try:
        names = process.thread_names().values()
    except OSError:
        return False
    return named or any(name.startswith(("pt_", "cuda", "gloo_", "torchrun")) for name in names)


def _job_key(root: Member, above: list[Process]) -> Hashable:
    """Equal for processes that belong together although no torch process started them."""
    process, environment = root.evidence.process, root.evidence.environment
    try:
        if root.evidence.rank_and_size[0] is not None:
            for names in ("MASTER_ADDR", "MASTER_PORT"), ("SLURM_JOB_ID", "SLURM_STEP_ID"), ("PMIX_NAMESPACE",):
                if all(name in environment for name in names):
                    network = os.readlink(process.path("ns/net"))
                    return process.uid, network, *(environment[name] for name in names)
        is_multiprocessing = "--multiprocessing-fork" in process.arguments
        if above and (root.evidence.has_process_group or is_multiprocessing or above[0].arguments == process.arguments):
            return "children of", process.parent
    except OSError:
        pass
    return process.pid
