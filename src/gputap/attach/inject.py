"""Loads the recorder into a running process, unless it is there."""

import contextlib
import ctypes
import fcntl
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from gputap.attach.borrow import Borrower
from gputap.attach.control_file import ControlFile, has_recorder, open_control_file
from gputap.attach.libraries import recorder_library
from gputap.attach.loader import hand_over, plan_loader, wait_for_earlier_loaders
from gputap.attach.obstacles import EXITED, may_trace_anyone, obstacle, why_not_permitted, yama_scope
from gputap.attach.safe_points import SafePoints
from gputap.errors import GputapError
from gputap.jobs.evidence import Evidence
from gputap.jobs.memory import Memory, loaded_libraries
from gputap.jobs.process import Process, read_text

TURN_PATIENCE = 5.0


def attach(evidence: Evidence) -> ControlFile:
    """Raises GputapError with the cause and the fix if it cannot be done safely."""
    process = evidence.process
    if not evidence.is_disabled and not has_recorder(process):
        if process.pid == os.getpid():
            ctypes.CDLL(str(recorder_library())).gputap_start(0)
        elif process.parent == os.getpid() and (not yama_scope() or may_trace_anyone()):
            _attach_from_another_process(process)
    return attach_from_here(evidence)


def _attach_from_another_process(process: Process) -> None:
    """A parent that waits for its child would take a ptrace stop for the child's end."""
    search_path = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)
    command = [sys.executable, "-m", "gputap.attach", str(process.pid), str(process.started)]
    # Not in the current folder, from which Python would import, and to which the job may be able to write.
    done = subprocess.run(
        command, capture_output=True, text=True, cwd="/", env=os.environ | {"PYTHONPATH": search_path}
    )
    if done.returncode:
        raise GputapError(done.stderr.strip())


def attach_from_here(evidence: Evidence) -> ControlFile:
    process = evidence.process
    try:
        with _turn(process):
            if reason := obstacle(evidence):
                raise GputapError(reason)
            earlier = wait_for_earlier_loaders(process)
            control = open_control_file(process)
            if control is None:
                _inject(process, earlier)
                control = open_control_file(process)
    except OSError as error:
        if not process.is_alive():
            raise GputapError(EXITED) from None
        if isinstance(error, PermissionError):
            raise GputapError(obstacle(evidence) or why_not_permitted(process)) from None
        raise GputapError(f"Attaching failed ({error}); it may have begun to exit or to exec. Try again.") from None
    if control is None:
        raise GputapError("It closed the recorder's file as soon as that was made. Try again.")
    if not process.is_alive():  # then the file is that of a later process with the same pid
        os.close(control.descriptor)
        raise GputapError(EXITED)
    return control


@contextlib.contextmanager
def _turn(process: Process) -> Iterator[None]:
    """One gputap at a time, by a lock on a file of /proc that only those who may attach can open."""
    try:
        file = os.open(process.path("environ"), os.O_RDONLY)
    except PermissionError:
        raise GputapError(why_not_permitted(process)) from None
    try:
        deadline = time.monotonic() + TURN_PATIENCE
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise GputapError("Another gputap is attaching to it. Try again.") from None
                time.sleep(0.005)
        yield
    finally:
        os.close(file)


def _inject(process: Process, earlier: set[int]) -> None:
    if " xsave " not in read_text("/proc/cpuinfo"):
        raise GputapError("This processor has no XSAVE, which attaching needs. Start the job with `gputap run -- ...`.")
    image = recorder_library().read_bytes()
    with Memory(process) as memory:
        if not process.is_alive():
            raise ProcessLookupError
        mappings = process.mappings()
        libraries = loaded_libraries(memory, mappings)
        loader = plan_loader(process, memory, libraries, image)
        Borrower(process, memory, SafePoints(process, memory, mappings, libraries), loader).start_loader()
    hand_over(process, image, earlier)
