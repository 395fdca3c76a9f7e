"""Whether a trace can be believed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputap.trace.clocks import clock_shifts
from gputap.trace.findings import Finding
from gputap.trace.table import CALLS, Trace, launches_of
from gputap.trace.values import rows_with_impossible_arguments

KERNEL_LAUNCHES = ("LaunchKernel", "LaunchCooperativeKernel", "GraphLaunch")
LARGEST_WORLD = 1 << 20


def check_trace(trace: Trace) -> Iterator[Finding]:
    yield from trace.findings
    if not trace.events.num_rows or trace.is_in(["Trace"]).all():
        message = (
            "It has no events. The process was idle, or was a launcher and not a worker, or its window opened after "
            "the work had ended. `gputap trace` finds the workers."
        )
        yield Finding("empty", "error", 0, message)
        return
    yield from _clocks(trace)
    yield from _values(trace)
    yield from _launches(trace)
    names = trace.texts("name")
    collectives = names.where({name for name in names.values if name.startswith(("nccl", "gloo:"))})
    if collectives.any() and rank_and_size(trace.metadata)[0] is None:
        message = (
            "It has collectives but no rank in `distributedInfo`, so tools take it for rank 0. Kineto leaves that out "
            "of on-demand traces. Add it, or capture with `gputap trace`."
        )
        yield Finding("missing-rank", "warning", int(collectives.sum()), message)


def rank_and_size(metadata: dict[str, Any]) -> tuple[int | None, int | None]:
    info = metadata.get("distributedInfo")
    rank, size = (info.get(key) if isinstance(info, dict) else None for key in ("rank", "world_size"))
    return _count(rank), _count(size)


def _count(value: object) -> int | None:
    return int(str(value)) if str(value).isascii() and str(value).isdigit() and len(str(value)) < 8 else None


def check_ranks(places: list[tuple[int | None, int | None]]) -> Finding | None:
    """For the traces of one folder."""
    size = min(LARGEST_WORLD, max((size or 0 for _, size in places), default=0))
    absent = sorted(set(range(size)) - {rank for rank, _ in places})
    if not absent:
        return None
    listed = ", ".join(map(str, absent[:8])) + (", ..." if len(absent) > 8 else "")
    message = (
        f"{len(absent)} of the job's {size} ranks have no trace in this folder ({listed}). They ran on another host, "
        "or were not traced; a straggler may be among them."
    )
    return Finding("missing-rank", "note", len(absent), message)


def _clocks(trace: Trace) -> Iterator[Finding]:
    shifts = clock_shifts(trace)
    for shift in shifts:
        message = (
            f"Its {shift.events} {shift.what} are stamped {shift.by / 1e9:,.3f} s too early: they come from another "
            "clock, such as the one that counts from boot. Viewers show one part and seem to lack the other. Use "
            "--repair to move them; the offset is an estimate."
        )
        yield Finding("clock-mismatch", "error", shift.events, message)
    start, (work, launches) = trace.numbers("ts"), launches_of(trace)
    lead = start[launches] - start[work]
    if not shifts and (early := int(np.sum(lead > 0))):
        message = (
            f"{early} GPU events start before their launch, by up to {lead.max() / 1000:,.1f} us: CUPTI's mapping of "
            "the GPU's clock has drifted. Their lengths hold; do not rely on launch delays."
        )
        yield Finding("kernel-before-launch", "warning", early, message)


def _values(trace: Trace) -> Iterator[Finding]:
    if negative := int(np.sum(trace.numbers("dur") < 0)):
        message = f"{negative} events end before they begin: their end was never recorded. Use --repair to drop them."
        yield Finding("impossible-value", "error", negative, message)
    if impossible := len(rows_with_impossible_arguments(trace)):
        message = (
            f"{impossible} GPU events have a negative size, or an occupancy outside 0 to 100%: the profiler could not "
            "read the device's properties. Use --repair to work them out again, or drop them."
        )
        yield Finding("impossible-value", "error", impossible, message)


def _launches(trace: Trace) -> Iterator[Finding]:
    names = trace.texts("name")
    launching = {name for name in names.values if any(word in name for word in KERNEL_LAUNCHES)}
    is_launch = trace.is_in(CALLS) & names.where(launching)
    if is_launch.any() and not trace.is_in(["kernel"]).any():
        message = (
            f"It has {is_launch.sum()} kernel launches but no kernels: the GPU is stuck or far behind, another "
            "profiler had CUPTI, or CUPTI does not match the driver. Run `gputap doctor PID`."
        )
        yield Finding("no-kernels", "error", int(is_launch.sum()), message)
        return
    is_launch[launches_of(trace)[1]] = False
    if is_launch.any():
        message = (
            f"{is_launch.sum()} kernel launches have no kernel. It ran after the window, went into a graph being "
            "captured, or CUPTI dropped it. If they are many, the GPU looks idler than it was."
        )
        yield Finding("launch-without-kernel", "note", int(is_launch.sum()), message)
