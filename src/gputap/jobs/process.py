"""A process, as /proc shows it."""

import ctypes
import errno
import os
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

OPENAT2, RESOLVE_NO_MAGIC_LINKS, RESOLVE_IN_ROOT = 437, 0x02, 0x10


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    path: str

    @property
    def file_name(self) -> str:
        return self.path.removesuffix(" (deleted)").rpartition("/")[2]


def read_text(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def read_stat(pid: int) -> list[str]:
    """The fields after the name, which may hold spaces and brackets: state, parent, and so on."""
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()


def parse_environment(entries: list[str]) -> dict[str, str]:
    return {name: value for name, _, value in (entry.partition("=") for entry in entries if entry)}


@dataclass(frozen=True)
class Process:
    """Methods that read /proc raise OSError once the process has gone, unless they say otherwise."""

    pid: int
    parent: int
    started: int  # tells it from a later process with the same pid

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        try:
            stat = read_stat(pid)
            process = cls(pid, int(stat[1]), int(stat[19]))
        except (OSError, IndexError):
            return None
        return process if process.is_alive() else None

    @classmethod
    def current(cls) -> "Process":
        return cls(os.getpid(), os.getppid(), int(read_stat(os.getpid())[19]))

    def path(self, name: str) -> str:
        return f"/proc/{self.pid}/{name}"

    def state(self) -> str:
        """The kernel's letter for it; X once it has gone."""
        try:
            stat = read_stat(self.pid)
            return stat[0] if int(stat[19]) == self.started else "X"
        except (OSError, IndexError):
            return "X"

    def is_alive(self) -> bool:
        return self.state() not in "ZX"

    def status(self, tid: int | None = None) -> dict[str, str]:
        lines = read_text(self.path(f"task/{tid or self.pid}/status")).split("\n")
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    def inner_ids(self, tid: int | None = None) -> list[int]:
        """Its id in our pid namespace and in each nested one, the job's own last."""
        return [int(number) for number in self.status(tid).get("NSpid", str(tid or self.pid)).split()]

    @cached_property
    def uid(self) -> int:
        return int(self.status()["Uid"].split()[0])

    @cached_property
    def arguments(self) -> list[str]:
        return read_text(self.path("cmdline")).rstrip("\0").split("\0")

    def initial_environment(self) -> dict[str, str]:
        return parse_environment(read_text(self.path("environ")).split("\0"))

    def mappings(self) -> list[Mapping]:
        found = []
        for line in read_text(self.path("maps")).split("\n")[:-1]:
            span, permissions, offset, _, _, *path = line.split(None, 5)
            start, _, end = span.partition("-")
            found.append(Mapping(int(start, 16), int(end, 16), permissions, int(offset, 16), "".join(path)))
        return found

    def threads(self) -> list[int]:
        return sorted(map(int, os.listdir(self.path("task"))))

    def thread_names(self) -> dict[int, str]:
        names = {}
        for tid in self.threads():
            try:
                names[tid] = read_text(self.path(f"task/{tid}/comm")).removesuffix("\n")
            except OSError:
                continue
        return names

    def system_call(self, tid: int) -> list[int] | None:
        """Of a sleeping thread: the call's number, six arguments, stack pointer and program counter."""
        fields = read_text(self.path(f"task/{tid}/syscall")).split()
        return [int(field, 0) for field in fields] if len(fields) == 9 else None

    def cpu_time(self) -> int:
        """Nanoseconds, all threads; 0 once it has gone."""
        try:
            return time.clock_gettime_ns(~self.pid << 3 | 2)  # what clock_getcpuclockid(3) computes
        except OSError:
            return 0

    def locate(self, path: str) -> int:
        """An O_PATH descriptor for a path as the process sees it: no link leads out of its root."""
        root = os.open(self.path("root"), os.O_PATH)
        try:
            how = (ctypes.c_uint64 * 3)(os.O_PATH | os.O_CLOEXEC, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGIC_LINKS)
            libc = ctypes.CDLL(None, use_errno=True)
            if (
                handle := libc.syscall(OPENAT2, root, os.fsencode(path), how, ctypes.c_size_t(ctypes.sizeof(how)))
            ) >= 0:
                return int(handle)
            if (error := ctypes.get_errno()) not in (errno.ENOSYS, errno.EPERM):
                raise OSError(error, os.strerror(error))
            # Without openat2, follow no link at all.
            for part in os.path.normpath(path).strip("/").split("/"):
                parent, root = root, os.open(part, os.O_PATH | os.O_NOFOLLOW, dir_fd=root)
                os.close(parent)
            return os.dup(root)
        finally:
            os.close(root)

    def sees(self, path: Path) -> bool:
        """Whether our file is the same file under the same name there."""
        try:
            return os.path.samefile(path, self.path(f"root{path}"))
        except OSError:
            return False


def all_processes() -> dict[int, Process]:
    found = (Process.find(int(entry)) for entry in os.listdir("/proc") if entry.isdigit())
    return {process.pid: process for process in found if process}
