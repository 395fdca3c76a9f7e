"""Finds a job's steps, and gives the same step the same number on every rank."""

from dataclasses import dataclass

import numpy as np

from gputap.capture.protocol import GpuKind, OpKind
from gputap.capture.recording import Recording
from gputap.capture.spans import pair_ops
from gputap.trace.table import MISSING, Integers, look_up

OPTIMIZER_STEP = "Optimizer.step#"
COLLECTIVES = ("gloo:", "nccl:")


@dataclass
class Steps:
    edges: Integers  # the ends of the outermost optimizer steps
    tid: int
    meetings: Integers  # when each step's last collective ended; 0 for a step with none
    first_number: int = 0


def find_steps(recording: Recording) -> Steps:
    records = recording.ops
    annotations = records[records["kind"] == OpKind.ANNOTATION_BEGIN]
    spans = pair_ops(recording, records[np.isin(records["key"], np.unique(annotations["key"]))])
    names = {offset: recording.name(offset) for offset in np.unique(spans.name).tolist()}

    def named(prefixes: str | tuple[str, ...]) -> Integers:
        offsets = [offset for offset, name in names.items() if name.startswith(prefixes)]
        return np.flatnonzero(np.isin(spans.name, offsets) & spans.is_annotation)

    rows = named(OPTIMIZER_STEP)
    if not len(rows):
        return Steps(np.zeros(0, np.int64), 0, np.zeros(0, np.int64))
    tids, counts = np.unique(spans.tid[rows], return_counts=True)
    tid = int(tids[counts.argmax()])
    rows = rows[spans.tid[rows] == tid]
    reach = np.maximum.accumulate(spans.end[rows])
    outermost = rows[np.concatenate([[True], spans.start[rows[1:]] >= reach[:-1]])]
    edges = spans.end[outermost[~spans.is_unfinished[outermost]]]
    # An outer step that began before we did is not seen, but an inner one of it is: its end is no edge.
    inner_steps = np.diff(np.searchsorted(rows, outermost))
    if len(inner_steps) > 1 and inner_steps[0] == 1 < inner_steps[1]:
        edges = edges[1:]

    collectives = named(COLLECTIVES)
    collectives = collectives[~spans.is_unfinished[collectives]]
    launched, ended = _nccl_kernels(recording) or (spans.start[collectives], spans.end[collectives])
    meetings = np.zeros(len(edges) + 1, np.int64)
    np.maximum.at(meetings, np.searchsorted(edges, launched), ended)
    return Steps(edges, tid, meetings[1:-1])


def _nccl_kernels(recording: Recording) -> tuple[Integers, Integers] | None:
    """When each was launched and ended. NCCL's op on the host returns at once, so ranks meet only on the GPU."""
    kernels = recording.gpu[recording.gpu["kind"] == GpuKind.KERNEL]
    offsets = [offset for offset in np.unique(kernels["name"]).tolist() if "nccl" in recording.name(offset).lower()]
    kernels = kernels[np.isin(kernels["name"], offsets)]
    calls = look_up(recording.calls["correlation"].astype(np.int64), kernels["correlation"].astype(np.int64))
    seen = calls != MISSING
    return (recording.calls["start"][calls[seen]], kernels["end"][seen]) if seen.any() else None


def line_up(ranks: list[Steps]) -> None:
    """Two ranks are in the same step when its last collective ends at the same time on both."""
    ranks = [steps for steps in ranks if steps.meetings.any()]
    if len(ranks) < 2:
        return
    reference = max(ranks, key=lambda steps: int(np.count_nonzero(steps.meetings)))
    known = np.flatnonzero(reference.meetings)
    times = reference.meetings[known]
    for steps in ranks:
        own = np.flatnonzero(steps.meetings)
        nearest = np.searchsorted(times[:-1] + np.diff(times) // 2, steps.meetings[own])
        distance = np.abs(times[nearest] - steps.meetings[own])
        shifts, votes = np.unique((known[nearest] - own)[distance <= np.median(distance)], return_counts=True)
        steps.first_number = int(shifts[votes.argmax()])
    lowest = min(steps.first_number for steps in ranks)
    for steps in ranks:
        steps.first_number -= lowest
