"""Whether a trace can be believed."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from gputap.trace.table import CALLS, Trace, launches_of


class Finding(NamedTuple):
    code: str
    severity: Literal["error", "warning", "note"]
    events: int
    message: str


def check_trace(trace: Trace) -> Iterator[Finding]:
    start = trace.numbers("ts")
    work, launches = launches_of(trace)
    if early := int(np.sum(start[work] < start[launches])):
        message = f"{early} GPU events start before their launch: the GPU's clock and the host's disagree."
        yield Finding("clock-mismatch", "error", early, message)
    if negative := int(np.sum(trace.numbers("dur") < 0)):
        yield Finding("impossible-value", "error", negative, f"{negative} events end before they begin.")

    names = trace.texts("name")
    launching = [name for name in names.values if "LaunchKernel" in name or "GraphLaunch" in name]
    launch_count = int(np.sum(trace.is_in(CALLS) & names.where(set(launching))))
    if launch_count and not trace.is_in(["kernel"]).any():
        message = (
            f"It has {launch_count} kernel launches but no kernels: the GPU is stuck or far behind, or CUPTI cannot "
            "trace this GPU. Run `gputap doctor PID`."
        )
        yield Finding("no-kernels", "error", launch_count, message)
