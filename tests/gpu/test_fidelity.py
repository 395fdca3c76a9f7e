"""Our kernels against torch.profiler's, for the same code. These need the GPU to themselves."""

import json
import os
import statistics
from collections import Counter
from pathlib import Path

import pytest

from tests.gpu.checks import assert_sound, kernels_by_step
from tests.support.processes import python
from tests.support.traces import Capture, TraceFile

pytestmark = pytest.mark.gpu
REFERENCE_STEPS = 20


@pytest.mark.parametrize("mode", ["eager", "graph", "compile"])
def test_kernels_equal_torch_profilers(start, folders, tmp_path, keep_recording, mode):
    job = start(python("train.py", "cuda", mode)).ready()
    job.ask("steps", 20)
    ours = Capture.of(job.pid, folders()).expect_ok().trace(job.pid)
    brief = Capture.of(job.pid, folders(), "--duration", "20ms" if mode == "graph" else "90ms", "--raw").expect_ok()
    job.ask("profile", tmp_path / "theirs.json", REFERENCE_STEPS)
    theirs = TraceFile(tmp_path / "theirs.json")

    assert_sound(ours)
    steps = kernels_by_step(ours, mode)
    expected = {name: count / REFERENCE_STEPS for name, count in theirs.names("kernel").items()}
    keep_recording(brief, mode)
    if folder := os.environ.get("GPUTAP_RECORDINGS"):
        Path(folder, f"{mode}.kernels.json").write_text(json.dumps(expected, indent=0, sort_keys=True) + "\n")
    assert len(steps) >= 3
    for step in steps:
        assert Counter(kernel["name"] for kernel in step) == expected
    our_time = statistics.mean(sum(kernel["dur"] for kernel in step) for step in steps)
    their_time = sum(kernel["dur"] for kernel in theirs.slices("kernel")) / REFERENCE_STEPS
    print(f"{mode}: {len(steps[0])} kernels a step, {our_time:.1f} us against {their_time:.1f} us")
    assert float(our_time) == pytest.approx(float(their_time), rel=0.05)
    assert set(ours.names("gpu_memcpy", "gpu_memset")) == set(theirs.names("gpu_memcpy", "gpu_memset"))
    assert ours.top["deviceProperties"][0].items() <= theirs.top["deviceProperties"][0].items()
    if mode == "eager":
        assert ops_by_kernel(ours) == ops_by_kernel(theirs)
        assert ours.ops_per_step()[0] == {
            name: count / REFERENCE_STEPS for name, count in theirs.names("cpu_op", "user_annotation").items()
        }


def ops_by_kernel(trace):
    ops = {op["args"]["External id"]: op for op in trace.slices("cpu_op", "user_annotation")}
    kernels = [kernel for kernel in trace.slices("kernel") if kernel["args"].get("External id") in ops]
    return {(kernel["name"], ops[kernel["args"]["External id"]]["name"]) for kernel in kernels}
