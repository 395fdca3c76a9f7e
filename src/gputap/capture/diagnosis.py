"""What will and will not work on this host or for one process. Nothing is attached."""

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gputap.attach.control_file import has_recorder
from gputap.attach.libraries import recorder_library
from gputap.attach.obstacles import USE_RUN, may_trace_anyone, obstacle, yama_scope
from gputap.capture.cupti import choose_cupti
from gputap.errors import GputapError
from gputap.jobs.evidence import Evidence, examine
from gputap.jobs.process import Process
from gputap.jobs.torch_version import KNOWN_VERSIONS, is_known, torch_version

# Libraries that a profiler puts into the process.
RIVALS = {
    "libToolsInjection": "Nsight Systems",
    "libcuda-injection": "Nsight Compute",
    "libsanitizer-": "compute-sanitizer",
}


class Check(NamedTuple):
    topic: str
    status: Literal["ok", "warning", "problem"]
    message: str


def diagnose_host(driver: int | None) -> Iterator[Check]:
    try:
        recorder_library()
        yield Check("recorder", "ok", "It is built.")
    except GputapError as error:
        yield Check("recorder", "problem", str(error))

    scope = yama_scope()
    if os.uname().machine != "x86_64":
        yield Check("ptrace", "warning", f"Attaching works only on x86-64. Here, {USE_RUN}.")
    elif scope == 3:
        yield Check("ptrace", "warning", f"This host forbids it (kernel.yama.ptrace_scope is 3). Here, {USE_RUN}.")
    elif may_trace_anyone():
        yield Check("ptrace", "ok", "Any user's jobs can be attached.")
    elif scope:
        fix = f"Use sudo, or run `sudo sysctl kernel.yama.ptrace_scope=0`, or {USE_RUN}."
        yield Check("ptrace", "warning", f"kernel.yama.ptrace_scope is {scope}, so attaching is refused. {fix}")
    else:
        yield Check("ptrace", "ok", "Your own jobs can be attached. For other users', use sudo.")

    if driver is None:
        yield Check("driver", "ok", "There is no NVIDIA driver here. Jobs on the CPU can be traced.")
        return
    yield Check("driver", "ok", f"It supports CUDA {driver // 1000}.{driver % 1000 // 10}.")
    if ourselves := examine(Process.current()):
        spare = _spare_cupti(ourselves, driver)
        if spare.status == "problem":
            spare = Check(
                "CUPTI",
                "warning",
                f"None is installed, which only jobs without their own need. {spare.message.partition('. ')[2]}",
            )
        yield spare


def diagnose_process(evidence: Evidence, driver: int | None) -> Iterator[Check]:
    process = evidence.process
    if reason := obstacle(evidence):
        yield Check("attach", "problem", reason)
    elif has_recorder(process):
        yield Check("attach", "ok", "The recorder is in it, so no ptrace is needed.")
    elif process.status().get("Seccomp", "0") != "0":
        yield Check("attach", "warning", "It has a seccomp filter. `gputap trace` checks that first, and may refuse.")
    else:
        yield Check("attach", "ok", "It can be attached.")
    if not evidence.is_readable:
        return

    if evidence.has_torch:
        version = torch_version(evidence)
        if is_known(version):
            yield Check("torch", "ok", f"The ops of torch {version} can be recorded.")
        else:
            fix = "Upgrade gputap, or use --level kernels, or --allow-untested."
            yield Check(
                "torch", "problem", f"Its version is {version or 'unknown'}, and gputap knows {KNOWN_VERSIONS}. {fix}"
            )
    if not evidence.has_gpu_context:
        yield Check("GPU", "ok", "It has no GPU context.")
        return
    if loaded := evidence.library("libcupti"):
        yield Check("CUPTI", "ok", f"It has loaded {loaded}.")
    elif driver:
        yield _spare_cupti(evidence, driver)
    rivals = [name for prefix, name in RIVALS.items() if evidence.library(prefix)]
    if rivals:
        yield Check(
            "profiler",
            "problem",
            f"{rivals[0]} is in it and holds CUPTI. Use --level ops, or start the job without it.",
        )
    elif "KINETO_USE_DAEMON" in evidence.environment:
        yield Check("profiler", "warning", "It takes requests from dynolog. While one runs, gputap records only ops.")
    else:
        yield Check("profiler", "ok", "None is injected. While its own torch.profiler runs, gputap records only ops.")


def _spare_cupti(evidence: Evidence, driver: int) -> Check:
    try:
        return Check("CUPTI", "ok", f"Where a job has none, it gets {choose_cupti(evidence, driver).path}.")
    except GputapError as error:
        return Check("CUPTI", "problem", str(error))
