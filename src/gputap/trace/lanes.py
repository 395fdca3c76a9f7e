"""Keeps every event visible in viewers, which drop events that overlap in part on one track."""

import numpy as np

from gputap.trace.nesting import lanes, tracks
from gputap.trace.table import Integers, Trace, distinct

LANE_STEP = 10_000_000  # above every tid that Linux gives


def extra_lanes(pid: Integers, tid: Integers, start: Integers, end: Integers) -> Integers:
    """For each event, 0 or the number of the extra lane that it needs beside its track."""
    lane = np.zeros(len(start), np.int64)
    tids, tid_indices = distinct(tid)
    for rows in tracks(distinct(pid)[1].astype(np.int64) * len(tids) + tid_indices, start, end):
        lane[rows] = lanes(start[rows], end[rows])
    return lane


def untangle(trace: Trace) -> None:
    """Moves such events to extra tracks beside their own. Their `stream` and times stay as they are."""
    pid, tid, start = trace.numbers("pid"), trace.numbers("tid"), trace.numbers("ts")
    lane = extra_lanes(pid, tid, start, start + trace.numbers("dur"))
    moved = np.flatnonzero(lane)
    for process, thread, number in set(
        zip(pid[moved].tolist(), tid[moved].tolist(), lane[moved].tolist(), strict=True)
    ):
        name = trace.thread_names.get((process, thread), str(thread))
        trace.thread_names[process, thread + number * LANE_STEP] = f"{name} (overlap {number})"
    trace.events = trace.events.set_column(trace.events.schema.get_field_index("tid"), "tid", [tid + lane * LANE_STEP])
