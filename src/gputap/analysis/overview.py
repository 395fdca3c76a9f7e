"""Where a trace's time goes, in a few figures."""

from typing import TypedDict

import numpy as np

from gputap.trace.nesting import Nest, covered_time, tracks
from gputap.trace.table import CALLS, GPU_WORK, MISSING, OPS, STEP_PREFIX, Integers, Mask, Texts, Trace

TOP = 5


class Entry(TypedDict):
    name: str
    count: int
    time_us: float


class Overview(TypedDict):
    span_us: float  # from the first event's start to the last one's end
    steps: int
    median_step_us: float | None
    gpu_busy_us: float | None  # the time in which any kernel, copy or memset ran
    top_cpu: list[Entry]  # ops, annotations and CUDA calls, by time not spent in another inside them
    top_gpu: list[Entry]


def overview(trace: Trace) -> Overview:
    start, duration, names = trace.numbers("ts"), trace.numbers("dur"), trace.texts("name")
    end = start + duration
    is_step = names.where({name for name in names.values if name.startswith(STEP_PREFIX)})
    on_gpu, on_cpu = trace.is_in(GPU_WORK), trace.is_in(OPS + CALLS) & ~is_step
    return Overview(
        span_us=int(end.max() - start.min()) / 1000 if len(start) else 0.0,
        steps=int(is_step.sum()),
        median_step_us=float(np.median(duration[is_step])) / 1000 if is_step.any() else None,
        gpu_busy_us=covered_time(start[on_gpu], end[on_gpu]) / 1000 if on_gpu.any() else None,
        top_cpu=_top(names, on_cpu, _self_times(trace.numbers("tid")[on_cpu], start[on_cpu], end[on_cpu])),
        top_gpu=_top(names, on_gpu, duration[on_gpu]),
    )


def _self_times(tid: Integers, start: Integers, end: Integers) -> Integers:
    own = end - start
    for rows in tracks(tid, start, end):
        parent = Nest(start[rows], end[rows]).parents()
        inner = parent != MISSING
        own[rows] -= np.bincount(parent[inner], end[rows[inner]] - start[rows[inner]], len(rows)).astype(np.int64)
    return own


def _top(names: Texts, chosen: Mask, times: Integers) -> list[Entry]:
    counts, totals = np.bincount(names.indices[chosen]), np.bincount(names.indices[chosen], times)
    return [
        Entry(name=names.values[index], count=int(counts[index]), time_us=float(totals[index]) / 1000)
        for index in np.argsort(-totals)[:TOP]
        if counts[index]
    ]
