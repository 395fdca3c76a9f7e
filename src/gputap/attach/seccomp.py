"""Whether a seccomp filter lets the recorder load. A filter may answer a forbidden call by killing the job."""

import functools
import operator
import os
import struct
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

from gputap.attach.libraries import recorder_library
from gputap.attach.ptrace import Thread
from gputap.errors import GputapError
from gputap.jobs.process import Process

ALLOW, LOG, ERRNO = 0x7FFF0000, 0x7FFC0000, 0x00050000
X86_64 = 0xC000003E
FIX = "Allow it in the container's or service's seccomp profile."


class Call(NamedTuple):
    name: str
    number: int
    arguments: tuple[int, ...] = ()
    may_fail: bool = False


# What the loader, glibc's pthread_create and dlopen, and the recorder call.
NEEDED = {
    "read": 0, "close": 3, "fstat": 5, "lseek": 8, "munmap": 11, "rt_sigprocmask": 14, "pread64": 17, "pwrite64": 18,
    "nanosleep": 35, "getpid": 39, "exit": 60, "ftruncate": 77, "gettid": 186, "clock_nanosleep": 230, "openat": 257,
    "newfstatat": 262,
}  # fmt: skip
TRIED = {
    "brk": 12, "rt_sigaction": 13, "munlock": 150, "sched_getaffinity": 204, "set_robust_list": 273, "getrandom": 318,
    "readlink": 89, "prlimit64": 302, "rseq": 334, "clone3": 435,
}  # fmt: skip
CALLS = [
    *(Call(name, number) for name, number in NEEDED.items()),
    *(Call(name, number, may_fail=True) for name, number in TRIED.items()),
    *(Call("mmap", 9, (0, 4096, access, flags)) for access, flags in ((3, 0x22), (0, 0x20022), (5, 0x812), (0, 1))),
    Call("mprotect", 10, (0, 4096, 3)),
    *(Call("madvise", 28, (0, 4096, advice), may_fail=True) for advice in (4, 9, 16, 23)),
    Call("clone", 56, (0x3D0F00,)),
    *(Call("fcntl", 72, (3, command)) for command in (36, 1030, 1033, 1034)),
    *(Call("prctl", 157, (option,), may_fail=True) for option in (15, 16)),
    *(Call("futex", 202, (0, operation)) for operation in (0, 1)),
    *(Call("memfd_create", 319, (0, flags)) for flags in (1, 3)),
]

ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    0x00: operator.add,
    0x10: operator.sub,
    0x20: operator.mul,
    0x40: operator.or_,
    0x50: operator.and_,
    0xA0: operator.xor,
    0x60: lambda value, by: value << (by & 31),
    0x70: lambda value, by: value >> (by & 31),
}
COMPARISONS: dict[int, Callable[[int, int], object]] = {
    0x10: operator.eq,
    0x20: operator.gt,
    0x30: operator.ge,
    0x40: operator.and_,
}


def read_filters(thread: Thread) -> list[bytes] | None:
    """Of a stopped thread. None if we may not: that takes CAP_SYS_ADMIN, and no filter on us."""
    filters: list[bytes] = []
    try:
        while (program := thread.seccomp_filter(len(filters))) is not None:
            filters.append(program)
    except ProcessLookupError:
        raise
    except OSError:
        return None
    return filters


def check_filters(process: Process, status: dict[str, str], filters: list[bytes] | None) -> None:
    """Raises unless the thread with this /proc status is known to survive our calls."""
    if status["Seccomp"] == "1":
        raise GputapError("It runs in seccomp's strict mode, where any call of ours would kill it.")
    if filters is None and not _shares_our_filters(process, status):
        raise GputapError(
            "It has a seccomp filter that we may not read, and a forbidden call could kill it. "
            "Run gputap as root on the host, or inside the job's container."
        )
    if filters is None and not _survives_loading():
        raise GputapError(f"The seccomp filter here forbids a call that the recorder needs. {FIX}")
    for program in filters or ():
        for call in CALLS:
            action = run_filter(program, call) & 0xFFFF0000
            if action not in (ALLOW, LOG) and not (action == ERRNO and call.may_fail):
                raise GputapError(f"Its seccomp filter forbids {call.name}, which the recorder needs. {FIX}")


def _shares_our_filters(process: Process, status: dict[str, str]) -> bool:
    """In the job's own container, with as many filters as it has, a child of ours can try first."""
    ourselves = Process.current()
    same_filters = all(ourselves.status().get(name) == status.get(name) for name in ("Seccomp", "Seccomp_filters"))
    return same_filters and os.readlink(process.path("ns/mnt")) == os.readlink(ourselves.path("ns/mnt"))


@functools.cache
def _survives_loading() -> bool:
    trial = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).gputap_start(0))"
    command = [sys.executable, "-I", "-S", "-c", trial, str(recorder_library())]
    return subprocess.run(command, capture_output=True).returncode == 0


def run_filter(program: bytes, call: Call) -> int:
    """Interprets classic BPF. An instruction that is not known here counts as a kill."""
    data = struct.pack("=IIQ6Q", call.number, X86_64, 0, *call.arguments, *[0] * (6 - len(call.arguments)))
    value = index = at = 0
    scratch = [0] * 16
    while True:  # the kernel has checked that every path jumps forward and returns
        code, if_true, if_false, constant = struct.unpack_from("=HBBI", program, 8 * at)
        at += 1
        operand = index if code & 8 else constant
        match code:
            case 0x06 | 0x16:
                return int(constant if code == 0x06 else value)
            case 0x20:
                (value,) = struct.unpack_from("=I", data, constant)
            case 0x00 | 0x60 | 0x87:
                value = constant if code == 0x00 else index if code == 0x87 else scratch[constant]
            case 0x01 | 0x61 | 0x07:
                index = constant if code == 0x01 else value if code == 0x07 else scratch[constant]
            case 0x02 | 0x03:
                scratch[constant] = value if code == 0x02 else index
            case 0x05:
                at += constant
            case _ if code & 7 == 5 and code & 0xF0 in COMPARISONS:
                at += if_true if COMPARISONS[code & 0xF0](value, operand) else if_false
            case _ if code & 7 == 4 and code & 0xF0 in ARITHMETIC:
                value = ARITHMETIC[code & 0xF0](value, operand) & 0xFFFFFFFF
            case _:
                return 0
