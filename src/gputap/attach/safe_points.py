"""Where a thread may be borrowed to call pthread_create: only where it holds no lock of libc's or malloc's."""

import ctypes
import errno
import struct
import time
from collections.abc import Iterator, Sequence

from gputap.attach.ptrace import Registers
from gputap.jobs.memory import Library, Memory, is_libc
from gputap.jobs.process import Mapping, Process

# What the kernel leaves in rax for a call that it will repeat.
RESTART_UNLESS_HANDLED, RESTART_BLOCK = -514, -516
RESTARTS = {-512, -513, RESTART_UNLESS_HANDLED, RESTART_BLOCK}
RESTART_SYSCALL, FUTEX, RECVFROM, RECVMSG = 219, 202, 45, 47
EPOLL_WAITS = {232, 281}
SIGTIMEDWAIT, SEMTIMEDOP, IO_GETEVENTS, EPOLL_PWAIT2 = 128, 220, 208, 441

# poll, select, pause, nanosleep, wait4, rt_sigsuspend, clock_nanosleep, waitid, pselect6, ppoll, flock
RESUMABLE = {7, 23, 34, 35, 61, 130, 230, 247, 270, 271, 73, FUTEX, RESTART_SYSCALL}
# These may end with EINTR at any ptrace stop, and then have to be repeated by us. They are the second choice:
# read, readv, accept, accept4, semop, and those named.
REPEATABLE = {0, 19, 43, 288, 65, RECVFROM, RECVMSG, SIGTIMEDWAIT, SEMTIMEDOP, IO_GETEVENTS, EPOLL_PWAIT2, *EPOLL_WAITS}
# We never stop a thread in these, but it may enter one just as we do: write, writev, connect, sendto,
# sendmsg, recvmmsg, sendmmsg, io_uring_enter.
REPEATABLE_IF_JUST_BEGUN = {1, 20, 42, 44, 46, 299, 307, 426}
# A stop makes these return what they have moved so far. With sendfile, splice and vmsplice.
TRANSFERS = {*REPEATABLE_IF_JUST_BEGUN, RECVFROM, RECVMSG, 40, 275, 278}
TIMEOUT_ARGUMENT = {SIGTIMEDWAIT: 2, SEMTIMEDOP: 3, IO_GETEVENTS: 4, EPOLL_PWAIT2: 3}
LONGEST_REPEATED_WAIT_MS = 250  # a repeated call waits its whole timeout again
MSG_WAITALL = 0x100
RUNNING = 2  # the cost of stopping such a thread; a sleeping one costs 0 or 1
WATCH_SECONDS = 0.03

SIGNAL_RETURN_CODE = bytes.fromhex("48c7c00f0000000f05")
SAVED_MASK_IN_SIGNAL_FRAME = 38  # words after the return address
STACK_WORDS_SEARCHED = 8192


def undo_interruption(registers: Registers) -> bool:
    """Has the kernel repeat a call that our stop cut short. A signal with a handler still ends it."""
    if registers.rax != -errno.EINTR or registers.orig_rax not in REPEATABLE | REPEATABLE_IF_JUST_BEGUN:
        return False
    registers.rax = RESTART_UNLESS_HANDLED
    return True


class SafePoints:
    def __init__(self, process: Process, memory: Memory, mappings: list[Mapping], libraries: list[Library]) -> None:
        self._process, self._memory = process, memory
        self._watched_until = 0.0
        self._seen_transferring: set[int] = set()
        system = {each.path for each in mappings if is_system_library(each.file_name)}
        allocators = {each.first.path for each in libraries if each.symbol("calloc")} - system
        self._has_own_allocator = bool(allocators)
        code = [each for each in mappings if "x" in each.permissions]
        self._system = [each for each in code if each.path in system]
        self._allocators = [each for each in code if each.path in allocators]
        # Not the vDSO, which allocators call under their locks, nor a library that came after we looked.
        self._safe = [each for each in code if each.path not in system | allocators and each.path != "[vdso]"]
        self._signal_returns = {
            each.start + at
            for each in self._system
            if (at := memory.read_some(each.start, min(each.end - each.start, 4 << 20)).find(SIGNAL_RETURN_CODE)) >= 0
        }

    def candidates(self) -> Iterator[int]:
        """Threads worth stopping, the least disturbed first."""
        self._watched_until = self._watched_until or time.monotonic() + WATCH_SECONDS
        costs = {tid: cost for tid in self._process.threads() if (cost := self._cost(tid)) is not None}
        # A running thread may be inside a write, which a stop would cut short: first watch what it does.
        # And the main thread comes late, since a signal that it does not get at once goes to another.
        for tid in sorted(costs, key=lambda tid: (costs[tid] == RUNNING, tid == self._process.pid, costs[tid])):
            if (costs[tid] != RUNNING or time.monotonic() > self._watched_until) and self._cost(tid) == costs[tid]:
                yield tid

    def _cost(self, tid: int) -> int | None:
        try:
            call = self._process.system_call(tid)
        except (FileNotFoundError, ProcessLookupError):
            return None
        if call is None:
            return None if tid in self._seen_transferring else RUNNING
        if self._is_safe_sleep(call[0], call[1:7], call[8]):
            return int(call[0] in REPEATABLE)
        if call[0] in TRANSFERS:
            self._seen_transferring.add(tid)
        return None

    def allow(self, tid: int, registers: Registers) -> bool:
        """Whether a stopped thread is at one."""
        if registers.orig_rax >= 0 and registers.rax in RESTARTS:
            arguments = registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9
            is_safe = self._is_safe_sleep(registers.orig_rax, arguments, registers.rip)
        else:
            is_safe = _holds(self._safe, registers.rip)
        return is_safe and not self._is_in_signal_handler(tid, registers.rsp)

    def _is_safe_sleep(self, number: int, arguments: Sequence[int], address: int) -> bool:
        if _holds(self._allocators, address):
            return False
        if number == FUTEX:
            operation, expected = arguments[1] & 0x7F, arguments[2] & 0xFFFFFFFF
            # Operation 0 on the value 2 is how libc waits for a lock; 9 is how it waits for an event.
            awaits_lock = _holds(self._system, address) and (expected == 2 or self._has_own_allocator)
            return operation == 9 or (operation == 0 and not awaits_lock)
        if number in EPOLL_WAITS:
            return ctypes.c_int(arguments[3]).value <= LONGEST_REPEATED_WAIT_MS
        if number in TIMEOUT_ARGUMENT and (timeout := arguments[TIMEOUT_ARGUMENT[number]]):
            wait = self._memory.words(timeout, 2)
            return len(wait) == 2 and wait[0] * 1000 + wait[1] / 1e6 <= LONGEST_REPEATED_WAIT_MS
        if number in (RECVFROM, RECVMSG):  # with this flag it would return what it has so far
            return not arguments[3 if number == RECVFROM else 2] & MSG_WAITALL
        return number in RESUMABLE or number in REPEATABLE

    def _is_in_signal_handler(self, tid: int, stack: int) -> bool:
        """The code that a handler interrupted may hold any lock."""
        blocked = int(self._process.status(tid)["SigBlk"], 16)
        if not blocked:
            return False
        data = self._memory.read_some(stack, 8 * STACK_WORDS_SEARCHED)
        for address in self._signal_returns:
            at = -1
            while (at := data.find(struct.pack("Q", address), at + 1)) >= 0:
                # The frame of a handler that has returned may still lie there, but then its mask is back.
                mask = at + 8 * SAVED_MASK_IN_SIGNAL_FRAME
                saved = int.from_bytes(data[mask : mask + 8], "little")
                if saved != blocked and saved & blocked == saved:
                    return True
        return False


def is_system_library(file_name: str) -> bool:
    return is_libc(file_name) or file_name.startswith(("ld-", "libpthread", "libdl.", "libdl-"))


def _holds(mappings: list[Mapping], address: int) -> bool:
    return any(each.start <= address < each.end for each in mappings)
