"""Borrows one thread of the job for a moment, to start the loader's thread.

One write of the registers sends the thread into the loader's code, which brings it back unaided. So
at no instant does the job depend on gputap staying alive. While gputap does live it puts the registers
back itself, and then the kernel resumes or interrupts a sleeping call exactly as it would have.
"""

import contextlib
import os
import signal
import struct
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future

from gputap.attach import seccomp
from gputap.attach.loader import Loader
from gputap.attach.ptrace import Registers, Stop, Thread
from gputap.attach.safe_points import RESTART_BLOCK, RESTART_SYSCALL, RESTARTS, SafePoints, undo_interruption
from gputap.errors import GputapError
from gputap.jobs.memory import Memory
from gputap.jobs.process import Process

RED_ZONE = 128
LOADER_STACK_BYTES = 128  # what `hijack` pushes before it has a stack of its own
SYSCALL_INSTRUCTION_BYTES = 2
SEARCH_PATIENCE, STOP_PATIENCE = 3.0, 2.0
STOPPED = "It is stopped. Let it run (kill -CONT) and try again."


@contextlib.contextmanager
def _suspension_put_off() -> Iterator[None]:
    """Suspended by Ctrl-Z while it holds a thread, gputap would freeze the job."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    came: list[int] = []
    numbers = signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU
    put_off = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in put_off:
        signal.signal(number, lambda which, _: came.append(which))
    try:
        yield
    finally:
        for number in put_off:
            signal.signal(number, signal.SIG_DFL)
        if came:
            signal.raise_signal(came[0])


class Borrower:
    def __init__(self, process: Process, memory: Memory, safe_points: SafePoints, loader: Loader) -> None:
        self._process, self._memory, self._safe_points, self._loader = process, memory, safe_points, loader
        self._cleared_for_seccomp: set[tuple[int, str | None]] = set()

    def start_loader(self) -> None:
        # On a thread of its own: Ctrl-C cannot cut in, and its end releases even a thread that never stopped.
        outcome: Future[None] = Future()

        def run() -> None:
            try:
                self._search()
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        tracer = threading.Thread(target=run, name="gputap-ptrace")
        with _suspension_put_off():
            tracer.start()
            tracer.join()
        outcome.result()

    def _search(self) -> None:
        deadline = time.monotonic() + SEARCH_PATIENCE
        while time.monotonic() < deadline:
            for tid in self._safe_points.candidates():
                try:
                    if self._try(tid):
                        return
                except (ProcessLookupError, FileNotFoundError):
                    if not self._process.is_alive():
                        raise
                except TimeoutError:
                    raise GputapError("It does not respond: it is frozen, or stuck in the kernel. Try again.") from None
            time.sleep(1e-4)
        raise GputapError(
            "None of its threads came to a point where it is safe to borrow: each is inside the C library, or in a "
            "system call that must not be cut short. Try again, or start the job with `gputap run -- ...`."
        )

    def _try(self, tid: int) -> bool:
        status = self._process.status(tid)
        if status["State"][0] in "ZXD":
            return False
        try:
            thread = Thread(tid)
        except PermissionError:
            status = self._process.status(tid)
            if status["State"][0] in "ZX" or status["TracerPid"] != "0":
                return False  # it is ending, or somebody else has it
            raise
        if not self._process.is_alive() or not os.path.exists(self._process.path(f"task/{tid}")):
            raise GputapError("It ended, and another process has its id now.")
        thread.interrupt()
        stop = thread.wait(time.monotonic() + STOP_PATIENCE)
        if stop.kind == "job stopped":
            thread.release()
            raise GputapError(STOPPED)
        original = thread.registers()
        if undo_interruption(original):
            thread.set_registers(original)

        status = self._process.status(tid)
        filtered = (tid, status.get("Seccomp_filters"))
        if stop.kind == "interrupt" and status.get("Seccomp", "0") != "0" and filtered not in self._cleared_for_seccomp:
            filters = seccomp.read_filters(thread)
            thread.release()
            seccomp.check_filters(self._process, status, filters)
            self._cleared_for_seccomp.add(filtered)
            return self._try(tid)
        if stop.kind != "interrupt" or not self._safe_points.allow(tid, original) or not self._divert(thread, original):
            thread.release(stop.signal)
            return False
        return self._see_through(thread, original)

    def _divert(self, thread: Thread, original: Registers) -> bool:
        diverted = Registers.from_buffer_copy(original)
        return_address = original.rip
        if original.orig_rax >= 0 and original.rax in RESTARTS:
            # What the kernel would do on its way out, for the case that we are not there to let it.
            return_address -= SYSCALL_INSTRUCTION_BYTES
            diverted.rax = RESTART_SYSCALL if original.rax == RESTART_BLOCK else original.orig_rax
        diverted.rsp -= RED_ZONE + 8
        diverted.rip, diverted.orig_rax = self._loader.entry, -1
        token = os.urandom(LOADER_STACK_BYTES)
        try:
            # Fails if the stack is full. And the token does not show in the memory that we studied if the
            # process has become another program since.
            thread.write_data(diverted.rsp - len(token), token + struct.pack("Q", return_address))
            if self._memory.read(diverted.rsp - len(token), len(token)) != token:
                return False
            in_place = self._memory.read(self._loader.address, len(self._loader.code)) == self._loader.code
        except PermissionError:
            raise
        except OSError:
            return False
        if not in_place:
            thread.write_code(self._loader.address, self._loader.code)
        thread.set_registers(diverted)
        return True

    def _see_through(self, thread: Thread, original: Registers) -> bool:
        deadline = time.monotonic() + STOP_PATIENCE
        stop = Stop("interrupt")
        has_begun = False
        while True:
            thread.resume_until_system_call(stop.signal)
            stop = thread.wait(deadline)
            now = thread.registers()
            if stop.kind != "system call" and not has_begun:
                # A signal came before the mask. It must find the thread where it was, to end a sleeping call.
                thread.set_registers(original)
                thread.release(stop.signal)
                return False
            if stop.kind == "job stopped":
                thread.release()
                raise GputapError(STOPPED)
            has_begun = True
            if stop.kind == "system call" and now.rip == self._loader.finished and now.rax == 0:
                break
        # From a stop of this kind, the kernel goes on to deliver signals and to restart the call.
        thread.interrupt()
        thread.resume()
        stop = thread.wait(deadline)
        thread.set_registers(original)
        thread.release(stop.signal)
        if error := now.r12 & 0xFFFFFFFF:
            raise GputapError(
                f"It cannot start one more thread ({os.strerror(error)}). Raise its limit of processes or memory."
            )
        return True
