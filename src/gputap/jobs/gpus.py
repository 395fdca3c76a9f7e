"""Which GPUs the processes use."""

import contextlib
import re

from gputap.jobs.evidence import Evidence


def gpus_by_pid() -> dict[int, list[int]]:
    """From NVML, with nvidia-smi's numbers. Empty without a driver."""
    import pynvml

    found: dict[int, list[int]] = {}
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            for index in range(pynvml.nvmlDeviceGetCount()):
                for user in pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(index)):
                    found.setdefault(user.pid, []).append(index)
        finally:
            pynvml.nvmlShutdown()
    return found


def gpus_of(evidence: Evidence, by_pid: dict[int, list[int]]) -> list[int]:
    if not evidence.has_gpu_context:
        return []
    # Inside a container NVML may give the host's pids. The mapped device files still tell.
    mapped = (re.fullmatch(r"/dev/nvidia(\d+)", mapping.path) for mapping in evidence.mappings)
    return by_pid.get(evidence.process.pid) or sorted({int(match[1]) for match in mapped if match})


def driver_cuda_version() -> int | None:
    """Such as 13000."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            return int(pynvml.nvmlSystemGetCudaDriverVersion())
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None
