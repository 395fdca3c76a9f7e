"""Keeps every event visible in viewers, which drop events that overlap in part on one track."""

import numpy as np

from gputap.trace.nesting import lanes, tracks
from gputap.trace.table import Trace

LANE_STEP = 10_000_000  # above every tid that Linux gives


def untangle(trace: Trace) -> None:
    """Moves such events to extra tracks beside their own. Their `stream` and times stay as they are."""
    pid, tid, start = trace.numbers("pid"), trace.numbers("tid").copy(), trace.numbers("ts")
    end = start + trace.numbers("dur")
    for rows in tracks(pid << 32 | tid, start, end):
        lane = lanes(start[rows], end[rows])
        process, thread = int(pid[rows[0]]), int(tid[rows[0]])
        for number in np.unique(lane[lane > 0]).tolist():
            name = trace.thread_names.get((process, thread), str(thread))
            trace.thread_names[process, thread + number * LANE_STEP] = f"{name} (overlap {number})"
        tid[rows] += lane * LANE_STEP
    trace.events = trace.events.set_column(trace.events.schema.get_field_index("tid"), "tid", [tid])
