"""What stands in the way of attaching, as far as can be told without trying."""

import os

from gputap.attach.borrow import STOPPED
from gputap.attach.control_file import has_recorder
from gputap.jobs.evidence import Evidence
from gputap.jobs.process import Process, read_text

CAP_SYS_PTRACE = 19
USE_RUN = "start the job with `gputap run -- ...`"
EXITED = "It has exited."
DISABLED = "It has GPUTAP_DISABLE=1 in its environment. Start the job without that to trace it."


def obstacle(evidence: Evidence) -> str | None:
    process = evidence.process
    try:
        if not process.is_alive():
            return EXITED
        if evidence.is_disabled:
            return DISABLED
        if not evidence.is_readable:
            return why_not_permitted(process)
        if process.state() == "T":
            return STOPPED
        if has_recorder(process):
            return None if process.state() != "t" else _debugger(process)
        if os.uname().machine != "x86_64":
            return f"Attaching works only on x86-64. On this processor, {USE_RUN}."
        if "shstk" in process.status().get("x86_Thread_features", ""):
            return f"It uses a shadow stack, so no thread of it can be borrowed. Instead, {USE_RUN}."
        os.close(os.open(process.path("mem"), os.O_RDWR))  # takes the same right as ptrace
        return _debugger(process)
    except PermissionError:
        return why_not_permitted(process)
    except OSError:
        return EXITED


def _debugger(process: Process) -> str | None:
    tracer = int(process.status()["TracerPid"])
    if not tracer:
        return None
    try:
        name = read_text(f"/proc/{tracer}/comm").strip()
    except OSError:
        name = "a debugger"
    return f"It is being debugged or traced by {name} (pid {tracer}). Detach that first."


def yama_scope() -> int:
    try:
        return int(read_text("/proc/sys/kernel/yama/ptrace_scope"))
    except (OSError, ValueError):
        return 0


def may_trace_anyone() -> bool:
    return bool(int(Process.current().status()["CapEff"], 16) >> CAP_SYS_PTRACE & 1)


def why_not_permitted(process: Process) -> str:
    in_container = "in a container, add --cap-add SYS_PTRACE"
    scope = yama_scope()
    if scope == 3:
        return f"Not permitted: this host forbids ptrace (kernel.yama.ptrace_scope is 3). Instead, {USE_RUN}."
    if may_trace_anyone():
        return (
            f"Not permitted: a security policy (AppArmor, SELinux or seccomp) forbids ptrace. Allow it, or {USE_RUN}."
        )
    try:
        owner = process.uid
    except OSError:
        return EXITED
    if owner != os.getuid():
        return f"Not permitted: it belongs to user {owner}. Run gputap as that user or with sudo; {in_container}."
    if scope:
        return (
            f"Not permitted: kernel.yama.ptrace_scope is {scope}. Run gputap with sudo ({in_container}), "
            f"or run `sudo sysctl kernel.yama.ptrace_scope=0`, or {USE_RUN}."
        )
    return (
        "Not permitted: it has privileges that gputap lacks, or has made itself undumpable, or a policy forbids "
        f"ptrace. Run gputap with sudo ({in_container}), or {USE_RUN}."
    )
