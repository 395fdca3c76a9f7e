"""Records all targets over one window."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gputap.capture import budget
from gputap.capture.protocol import CuptiFate
from gputap.capture.target import ANSWER_PATIENCE, NO_ANSWER, Target

POLL_SECONDS = 0.01
DETACH_PATIENCE = 0.25  # only to be able to report it
LARGEST_CLOCK_STEP = 1_000_000
OUT_OF_MEMORY = "The window ended early, as more would not fit in memory. Use a shorter --duration or a lower --level."


class Window(NamedTuple):
    start: int
    end: int
    was_interrupted: bool


def record(targets: list[Target], seconds: float, progress: Callable[[float], None]) -> Window:
    spare = budget.spare_memory()
    with _ctrl_c() as interrupted:
        for target in targets:
            target.start()
        _await_answers(targets)
        start, began = time.time_ns(), time.monotonic()
        offset = _clock_offset()
        for target in targets:
            target.note_threads()
        while (left := began + seconds - time.monotonic()) > 0 and not interrupted.is_set():
            if not any(target.is_recording for target in targets):
                break
            progress(1 - left / seconds)
            time.sleep(min(left, POLL_SECONDS))
            _poll(targets)
            if budget.is_too_much([target.recorded_bytes() for target in targets], spare):
                for target in targets:
                    target.problems.append(OUT_OF_MEMORY)
                break
        end = min(time.time_ns(), start + int(seconds * 1e9))
        for target in targets:
            target.stop()
        progress(1.0)
        for target in targets:
            target.note_threads()
        _await_answers(targets)
        deadline = time.monotonic() + DETACH_PATIENCE
        while any(target.cupti_fate() == CuptiFate.DETACHING for target in targets) and time.monotonic() < deadline:
            time.sleep(0.002)
        for target in targets:
            target.finish()
            if abs(step := _clock_offset() - offset) > LARGEST_CLOCK_STEP:
                target.problems.append(f"The system clock was set by {step / 1e6:+.0f} ms in the window. Trace again.")
        return Window(start, end, interrupted.is_set())


def _clock_offset() -> int:
    """The least of a few, since we may be preempted between the two readings."""
    return min(-time.monotonic_ns() + time.time_ns() for _ in range(5))


def _poll(targets: list[Target]) -> None:
    for target in targets:
        target.poll()


def _await_answers(targets: list[Target]) -> None:
    deadline = time.monotonic() + ANSWER_PATIENCE
    while awaited := [target for target in targets if target.is_awaited()]:
        for target in awaited:
            if time.monotonic() > deadline or target.member.evidence.process.state() == "T":
                target.finish(NO_ANSWER)
        time.sleep(0.001)
        _poll(targets)


@contextlib.contextmanager
def _ctrl_c() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C into a request to end the window. A second one interrupts as usual."""
    pressed = threading.Event()
    is_ours_to_handle = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if threading.current_thread() is not threading.main_thread() or not is_ours_to_handle:
        yield pressed
        return

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pressed.set()

    signal.signal(signal.SIGINT, handle)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
