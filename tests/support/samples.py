"""A small sound trace to spoil, and the real ones that a checkout may have beside it."""

import json
import os
from pathlib import Path

import pytest

from tests.support.processes import ROOT

EPOCH_US = 1_790_000_000_000_000
SAMPLES = Path(os.environ.get("GPUTAP_SAMPLES", ROOT.parent / "shared"))
needs_samples = pytest.mark.skipif(not (SAMPLES / "traces").is_dir(), reason=f"needs sample traces in {SAMPLES}")


def event(category, name, start, length, pid=9, tid=9, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": EPOCH_US + start,
        "dur": length,
        "args": args,
    }


def kernel(start, length, name="gemm", stream=7, **args):
    return event("kernel", name, start, length, 0, stream, device=0, stream=stream, **args)


def sound_trace(rounds=3):
    """Each round has an op, its launch, a flow and a kernel of 40 us."""
    events = []
    for number in range(1, rounds + 1):
        start, ids = 100 * number, {"External id": number}
        events += [
            event("cpu_op", "aten::mm", start, 30, **ids),
            event("cuda_runtime", "cudaLaunchKernel", start + 5, 10, correlation=number, **ids),
            {"ph": "s", "cat": "ac2g", "name": "ac2g", "id": number, "pid": 9, "tid": 9, "ts": EPOCH_US + start + 5},
            kernel(start + 20, 40, correlation=number, grid=[20, 2, 1], block=[64, 1, 1], **ids),
        ]
    return {"deviceProperties": [{"id": 0, "numSms": 10}], "traceEvents": events, "traceName": "sample"}


def save(path, trace, **options):
    path.write_bytes(trace if isinstance(trace, bytes) else json.dumps(trace, **options).encode())
    return path
