"""Finds the parts of a trace that were stamped from different clocks, and how far to move them."""

from typing import NamedTuple

import numpy as np

from gputap.trace.table import CALLS, GPU_WORK, MISSING, OPS, Integers, Mask, Trace, launches_of, look_up

FAR = 600 * 10**9  # no queue is this long, and no two clocks that agree are this far apart
NEAR = 1_000_000  # CUPTI maps the GPU's clock to the host's about this well at worst
MARGIN = FAR // 4


class Shift(NamedTuple):
    """Moves the events that began between `first` and `last`, or if `pids` is given, those of these processes."""

    what: str
    events: int
    by: int
    first: int = 0
    last: int = 0
    pids: frozenset[int] = frozenset()


def clock_shifts(trace: Trace) -> list[Shift]:
    """The earlier side moves to the later, since a clock that counts from boot is behind the wall clock.

    Every offset is an estimate: it makes the tightest pair of events just touch.
    """
    start = trace.numbers("ts").copy()
    is_op, is_call, is_work = trace.is_in((*OPS, "python_function")), trace.is_in(CALLS), trace.is_in(GPU_WORK)
    moved = np.zeros(len(start), np.int64)
    work, launches = launches_of(trace)
    if len(work):
        delays = start[work] - start[launches]
        if abs(int(np.median(delays))) > FAR:
            moved[is_call] = _least(delays)
        elif np.median(delays) < -NEAR:
            pids = frozenset(np.unique(trace.numbers("pid")[is_work]).tolist())
            return [Shift("GPU events", int(is_work.sum()), -int(delays.min()), pids=pids)]
    elif _are_apart(start[is_call], start[is_work]):
        moved[is_call] = start[is_work].min() - start[is_call].min()

    anchor = is_call if is_call.any() else is_work
    if _are_apart(start[is_op], start[anchor]):
        moved[is_op] = _op_offset(trace, start + moved, is_op, anchor)
    elif is_call.any():
        moved[is_op] = moved[is_call][0]

    groups = {"ops": is_op, "CUDA calls": is_call, "GPU events": is_work}
    offsets = {what: int(moved[rows][0]) for what, rows in groups.items() if rows.any()}
    least = min(offsets.values(), default=0)
    shifts = []
    for offset in sorted(set(offsets.values()) - {least}):
        names = [what for what in offsets if offsets[what] == offset]
        times = start[np.logical_or.reduce([groups[what] for what in names])]
        first, last = int(times.min()) - MARGIN, int(times.max()) + MARGIN
        shifts.append(Shift(" and ".join(names), len(times), offset - least, first, last))
    return shifts


def _least(delays: Integers) -> int:
    """Of those that agree with most, so that one stray event does not set the offset."""
    middle = np.sort(delays)[len(delays) // 2]
    return int(delays[np.abs(delays - middle) < FAR].min())


def _are_apart(some: Integers, others: Integers) -> bool:
    return bool(len(some) and len(others)) and max(some.min() - others.max(), others.min() - some.max()) > FAR


def _op_offset(trace: Trace, start: Integers, is_op: Mask, anchor: Mask) -> int:
    ids = trace.numbers("external_id")
    ops, others = np.flatnonzero(is_op & (ids > 0)), np.flatnonzero(anchor & (ids > 0))
    found = look_up(ids[ops], ids[others])
    if (found != MISSING).any():
        return _least(start[others[found != MISSING]] - start[ops[found[found != MISSING]]])
    return int(start[anchor].min() - start[is_op].min())
