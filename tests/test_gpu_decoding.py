"""Decodes recordings that `make test-gpu` made on an H100. The .kernels.json files are torch.profiler's counts."""

import json
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from gputap import GputapError
from gputap.analysis.overview import overview
from gputap.capture.decode import decode
from gputap.capture.recording import Recording
from gputap.capture.steps import find_steps
from gputap.trace.check import check_trace
from gputap.trace.write import write_trace
from tests.gpu.checks import assert_sound, kernels_by_step
from tests.support.perfetto import assert_whole_in_perfetto
from tests.support.traces import CALLS, OPS, TraceFile

RECORDINGS = Path(__file__).with_name("recordings")
GPU_WORK = "kernel", "gpu_memcpy", "gpu_memset"


@pytest.fixture
def decoded(tmp_path):
    def decode_and_write(name, change=lambda recording: None):
        change(recording := Recording.load(RECORDINGS / f"{name}.recording.zip"))
        table = decode(recording, find_steps(recording))
        with (tmp_path / f"{name}.json.gz").open("wb") as file:
            write_trace(table, file)
        trace = TraceFile(file.name)
        trace.table = table
        return trace

    return decode_and_write


@pytest.mark.parametrize("name", ["eager", "graph", "compile", "jax", "cupy", "bare"])
def test_each_is_sound_and_whole_in_perfetto(decoded, name):
    assert_sound(trace := decoded(name))
    assert not list(check_trace(trace.table))
    launches = trace.launches()
    launched = [event for event in trace.slices(*GPU_WORK) if event["args"]["correlation"] in launches]
    assert assert_whole_in_perfetto(trace)["flows"] == len(launched)


@pytest.mark.parametrize("name", ["eager", "graph", "compile"])
def test_kernels_per_step_equal_torch_profilers(decoded, name):
    expected = json.loads((RECORDINGS / f"{name}.kernels.json").read_text())
    steps = kernels_by_step(decoded(name), name)
    assert steps and all(Counter(kernel["name"] for kernel in step) == expected for step in steps)


def test_a_launch_belongs_to_the_innermost_op_around_it(decoded):
    trace = decoded("eager")
    ops = [op for op in trace.slices(*OPS) if "ProfilerStep" not in op["name"]]
    for kernel, launch in trace.launched_kernels()[::10]:
        around = [op for op in ops if op["tid"] == launch["tid"] and op["ts"] <= launch["ts"] < op["ts"] + op["dur"]]
        innermost = around[-1]["args"]["External id"] if around else None
        assert kernel["args"].get("External id") == launch["args"].get("External id") == innermost


def test_names_and_arguments(decoded):
    trace = decoded("bare")
    kernel, copy = trace.slices("kernel")[0], trace.slices("gpu_memcpy")[0]
    assert (kernel["name"], kernel["pid"], kernel["tid"]) == (
        "void scale<float>(float*, float)",
        0,
        kernel["args"]["stream"],
    )
    assert (
        kernel["args"].items()
        >= {"grid": [264, 1, 1], "block": [128, 1, 1], "blocks per SM": 2, "warps per SM": 8}.items()
    )
    assert (copy["name"], copy["args"]["bytes"]) == ("Memcpy DtoH (Device -> Pageable)", 264 * 128 * 4)
    assert set(trace.names(*CALLS)) == {"cudaLaunchKernel", "cudaMemcpy", "cudaMemsetAsync", "cudaMalloc", "cudaFree"}
    assert trace.top["deviceProperties"][0].items() >= {"numSms": 132, "computeMajor": 9, "warpSize": 32}.items()


def test_a_process_whose_pid_is_a_gpus_number_keeps_its_own_lanes(decoded):
    trace = decoded("bare", lambda recording: setattr(recording.facts, "pid", 0))
    assert not {event["pid"] for event in trace.slices("kernel")} & {event["pid"] for event in trace.slices(*CALLS)}


def test_holistic_trace_analysis_breaks_down_the_gpus_time(decoded, tmp_path):
    from hta.trace_analysis import TraceAnalysis

    def as_rank_3(recording):
        recording.facts.metadata["distributedInfo"] = {"rank": 3, "world_size": 4}

    trace = decoded("eager", as_rank_3)
    (row,) = (
        TraceAnalysis(trace_dir=str(tmp_path), include_last_profiler_step=True)
        .get_temporal_breakdown(visualize=False)
        .to_dict("records")
    )
    assert row["rank"] == 3
    # It rounds each event inward to whole microseconds, and drops what follows the last step.
    assert 0.4 < row["compute_time(us)"] / overview(trace.table)["gpu_busy_us"] <= 1


def test_a_file_that_is_no_recording(tmp_path):
    with zipfile.ZipFile(tmp_path / "later.zip", "w") as archive:
        archive.writestr("facts.json", '{"version": 2}')
    for path, message in (tmp_path / "later.zip", "newer gputap"), (Path(__file__), "not a recording"):
        with pytest.raises(GputapError, match=message):
            Recording.load(path)
