"""ptrace(2) on one x86-64 thread. All calls on it must come from the thread that seized it."""

import ctypes
import errno
import os
import signal
import time
from typing import Literal, NamedTuple

POKETEXT, CONT, GETREGS, SETREGS, DETACH, SYSCALL = 4, 7, 12, 13, 17, 24
SEIZE, INTERRUPT, GET_SECCOMP_FILTER = 0x4206, 0x4207, 0x420C
TRACESYSGOOD = 1
EVENT_STOP = 128
ALL_CHILDREN = 0x40000000
LONGEST_FILTER = 4096

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.restype = ctypes.c_long
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class Registers(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int64)
        for name in """r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss
        fs_base gs_base ds es fs gs""".split()  # noqa: SIM905
    ]


class Stop(NamedTuple):
    kind: Literal["interrupt", "system call", "signal", "job stopped"]
    signal: int = 0


class Thread:
    def __init__(self, tid: int) -> None:
        """Seizes it, which it does not notice."""
        self.tid = tid
        # Without this option, our death at a system call stop would send the job a SIGTRAP.
        self._request(SEIZE, 0, TRACESYSGOOD)

    def _request(self, request: int, address: int = 0, data: int = 0) -> int:
        result: int = _libc.ptrace(request, self.tid, address, data)
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    def interrupt(self) -> None:
        self._request(INTERRUPT)

    def resume(self, signal_number: int = 0) -> None:
        self._request(CONT, 0, signal_number)

    def resume_until_system_call(self, signal_number: int = 0) -> None:
        self._request(SYSCALL, 0, signal_number)

    def release(self, signal_number: int = 0) -> None:
        self._request(DETACH, 0, signal_number)

    def registers(self) -> Registers:
        registers = Registers()
        self._request(GETREGS, 0, ctypes.addressof(registers))
        return registers

    def set_registers(self, registers: Registers) -> None:
        self._request(SETREGS, 0, ctypes.addressof(registers))

    def write_data(self, address: int, data: bytes) -> None:
        """Only where the thread itself may write. /proc/PID/mem would write through a stack's guard page."""
        source = ctypes.create_string_buffer(data, len(data))
        local, remote = ((ctypes.c_size_t * 2)(at, len(data)) for at in (ctypes.addressof(source), address))
        one = ctypes.c_ulong(1)
        if (written := _libc.process_vm_writev(self.tid, local, one, remote, one, ctypes.c_ulong(0))) != len(data):
            error = ctypes.get_errno() if written < 0 else errno.EFAULT
            raise OSError(error, os.strerror(error))

    def write_code(self, address: int, code: bytes) -> None:
        """Works on read-only pages even where /proc/PID/mem does not. The first word goes in last."""
        for at in reversed(range(0, len(code), 8)):
            self._request(POKETEXT, address + at, int.from_bytes(code[at : at + 8], "little"))

    def seccomp_filter(self, index: int) -> bytes | None:
        """None past the last one."""
        program = ctypes.create_string_buffer(8 * LONGEST_FILTER)
        try:
            length = self._request(GET_SECCOMP_FILTER, index, ctypes.addressof(program))
        except FileNotFoundError:
            return None
        return program.raw[: 8 * length]

    def wait(self, deadline: float) -> Stop:
        """Raises ProcessLookupError if it has ended, and TimeoutError at the deadline."""
        # WNOWAIT leaves the stop unclaimed. Were it claimed and we killed, a signal on its way would be
        # lost; and an exit status stays there for the job's parent.
        flags = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | ALL_CHILDREN
        try:
            while (event := os.waitid(os.P_PID, self.tid, flags)) is None:
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(1e-5)
        except ChildProcessError:
            raise ProcessLookupError from None
        if event.si_code != os.CLD_TRAPPED:
            raise ProcessLookupError
        number = event.si_status & 0xFF
        if event.si_status >> 8 == EVENT_STOP:
            return Stop("interrupt" if number == signal.SIGTRAP else "job stopped")
        return Stop("system call") if number == signal.SIGTRAP | 0x80 else Stop("signal", number)
