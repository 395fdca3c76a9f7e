"""Tells workers from launchers and helpers."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from gputap.jobs.evidence import Evidence

Role = Literal["worker", "launcher", "helper"]

SAMPLE_SECONDS = 0.1
BUSY_SHARE = 0.01  # of one core
BUSY_SHARE_OF_A_LAUNCHER = 0.3  # one that hands out ranks also polls its children
# nanosleep, clock_nanosleep, and the selects that older Pythons sleep in.
TIMED_SLEEPS = {35, 230, 23, 270} if os.uname().machine == "x86_64" else {101, 115, 72}


@dataclass(eq=False)
class Member:
    """A process of a job."""

    evidence: Evidence
    parent: "Member | None" = None
    children: list["Member"] = field(default_factory=list)
    role: Role = "worker"
    why: str = ""
    # Where the outside evidence leaves a doubt, a capture settles it: with ops the process is a worker,
    # and without it has this role.
    role_if_idle: Role | None = None
    cpu_share: float = 0.0

    @property
    def pid(self) -> int:
        return self.evidence.process.pid

    @property
    def rank(self) -> int | None:
        return self.evidence.rank_and_size[0] if self.role == "worker" else None

    @property
    def is_busy(self) -> bool:
        return self.cpu_share >= BUSY_SHARE

    def family(self) -> Iterator["Member"]:
        """Itself and its descendants, parents first."""
        waiting = [self]
        while waiting:
            member = waiting.pop()
            yield member
            waiting.extend(reversed(member.children))


def assign_roles(roots: list[Member]) -> None:
    members = [member for root in roots for member in root.family()]
    if any(child.evidence.helper_kind is None for member in members for child in member.children):
        _sample_cpu(members)
    for member in members:
        _judge_by_parent(member)
    for member in reversed(members):
        if member.role == "worker":
            _judge_by_children(member)


def _sample_cpu(members: list[Member]) -> None:
    before = [member.evidence.process.cpu_time() for member in members]
    began = time.monotonic_ns()
    time.sleep(SAMPLE_SECONDS)
    for member, start in zip(members, before, strict=True):
        member.cpu_share = (member.evidence.process.cpu_time() - start) / (time.monotonic_ns() - began)


def _proof_of_work(member: Member) -> str | None:
    if member.evidence.has_gpu_context:
        return "has a GPU context"
    if member.evidence.has_process_group:
        return "is in a process group"
    return None


def _has_own_rank(member: Member) -> bool:
    """Children inherit rank variables, so only a changed one means anything."""
    if member.parent is None:
        return False
    own, inherited = member.evidence.environment, member.parent.evidence.environment
    return any(name in own and own[name] != inherited.get(name) for name in ("RANK", "LOCAL_RANK"))


def _judge_by_parent(member: Member) -> None:
    parent = member.parent
    if parent and (kind := member.evidence.helper_kind):
        member.role, member.why = "helper", f"is {kind}"
    elif proof := _proof_of_work(member):
        member.why = proof
    elif parent is None:
        member.why = "has loaded torch" if member.evidence.has_torch else "has loaded CUDA"
    elif _has_own_rank(member):
        member.why = "has a rank of its own"
    elif parent.role == "helper":
        member.role, member.why, member.role_if_idle = "helper", "is a helper's child", parent.role_if_idle
    elif parent.evidence.has_gpu_context and (parent.is_busy or not member.is_busy):
        member.role, member.why = "helper", "is a GPU worker's child with no GPU context"
    elif _proof_of_work(parent) or parent.is_busy or any(each.is_busy for each in parent.children):
        member.role_if_idle = "helper"
        member.role, member.why = (
            ("worker", "is busy") if member.is_busy else ("helper", "is idle beside busy processes")
        )
    else:
        member.why = "is the last of a chain of idle processes"


def _judge_by_children(member: Member) -> None:
    workers = [each for each in member.family() if each is not member and each.role == "worker"]
    if not workers:
        return
    member.role_if_idle = "launcher"
    if _proof_of_work(member):
        return
    on_gpu = any(each.evidence.has_gpu_context for each in workers)
    deals_ranks = any(_has_own_rank(child) for child in member.children)
    is_busy = member.cpu_share >= (BUSY_SHARE_OF_A_LAUNCHER if deals_ranks else BUSY_SHARE)
    if is_busy and not on_gpu:
        member.why = "is busy beside its children"
        return
    member.role, member.why = "launcher", "waits for the workers that it started"
    if not is_busy and (deals_ranks or not _wakes_by_itself(member)):
        member.role_if_idle = None


def _wakes_by_itself(member: Member) -> bool:
    """Whether it may be a worker in a pause between steps."""
    if member.cpu_share > 0:
        return True
    for tid in member.evidence.thread_names:
        with contextlib.suppress(OSError):
            if (call := member.evidence.process.system_call(tid)) and call[0] in TIMED_SLEEPS:
                return True
    return False
