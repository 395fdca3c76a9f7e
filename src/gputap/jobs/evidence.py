"""What can be told about a process without touching it."""

import contextlib
import re
import signal
from dataclasses import dataclass, field

from gputap.jobs.memory import Memory, current_environment
from gputap.jobs.process import Mapping, Process, read_text
from gputap.jobs.process_group import ProcessGroup, find_process_group, has_process_group

# Rank and world size. torch's own pair comes first: Slurm and MPI may have started only the launcher.
RANK_VARIABLES = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
]
TORCH_LIBRARY = "libtorch_cpu.so"


@dataclass
class Evidence:
    process: Process
    command: str
    thread_names: dict[int, str]
    is_readable: bool = True
    mappings: list[Mapping] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    initial_environment: dict[str, str] = field(default_factory=dict)
    group: ProcessGroup | None = None
    caught_signals: int = 0

    def library(self, prefix: str) -> str | None:
        """The path of a loaded library, as the process sees it."""
        return next((each.path for each in self.mappings if each.file_name.startswith(prefix)), None)

    @property
    def has_torch(self) -> bool:
        return self.library(TORCH_LIBRARY) is not None

    @property
    def has_gpu_context(self) -> bool:
        # The driver starts this thread with the first context; forked children and mere cuInit lack it.
        return any(name.startswith("cuda-EvtHandlr") for name in self.thread_names.values())

    @property
    def has_process_group(self) -> bool:
        return has_process_group(self.thread_names)

    @property
    def is_disabled(self) -> bool:
        return "1" in (self.environment.get("GPUTAP_DISABLE"), self.initial_environment.get("GPUTAP_DISABLE"))

    @property
    def rank_and_size(self) -> tuple[int | None, int | None]:
        if self.group:
            return self.group.rank, self.group.size
        for rank, size in RANK_VARIABLES:
            if (number := _number(self.environment.get(rank))) is not None:
                return number, _number(self.environment.get(size))
        return None, None

    @property
    def helper_kind(self) -> str | None:
        # Before torch named them, DataLoader workers stood out by their handlers; faulthandler's also take SIGILL.
        caught = {number for number in signal.Signals if self.caught_signals >> (number - 1) & 1}
        loader_handlers = {signal.SIGBUS, signal.SIGSEGV, signal.SIGFPE, signal.SIGTERM} <= caught
        if self.thread_names.get(self.process.pid) == "pt_data_worker" or (
            loader_handlers and signal.SIGILL not in caught and self.has_torch and not self.has_gpu_context
        ):
            return "a DataLoader worker"
        if re.search(r"_inductor[/.]compile_worker", self.command):
            return "a torch.compile worker"
        return None


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,9}", text) else None


def uses_torch_or_cuda(process: Process) -> bool | None:
    """None if we may not look."""
    try:
        maps = read_text(process.path("maps"))
    except PermissionError:
        return None
    except OSError:
        return False
    return f"/{TORCH_LIBRARY}" in maps or "/libcuda.so" in maps


def examine(process: Process) -> Evidence | None:
    """None if the process has gone."""
    try:
        evidence = Evidence(process, " ".join(process.arguments), process.thread_names())
        evidence.caught_signals = int(process.status().get("SigCgt", "0"), 16)
        try:
            evidence.mappings = process.mappings()
            evidence.environment = evidence.initial_environment = process.initial_environment()
        except PermissionError:
            evidence.is_readable = False
    except OSError:
        return None
    # Memory needs the right to attach, which the rest does not.
    with contextlib.suppress(OSError), Memory(process) as memory:
        evidence.environment = current_environment(process, memory, evidence.mappings) or evidence.environment
        evidence.group = find_process_group(process, memory, evidence.mappings, evidence.thread_names)
    return evidence
