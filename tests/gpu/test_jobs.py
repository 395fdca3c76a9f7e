"""Each shape of GPU job is found and traced."""

import json
import sys

import pytest

from tests.gpu.checks import assert_sound
from tests.support.processes import JOBS, gputap, python
from tests.support.traces import CALLS, Capture

pytestmark = pytest.mark.gpu


def listed(job):
    return {row["pid"]: row for row in json.loads(gputap("ps", job.pid, "--json").stdout)["processes"]}


def test_accelerate_launch(start, folders):
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", "1"]
    job = start([*launch, JOBS / "shapes.py", "accelerated"]).ready()
    worker = job.introductions[0]["pid"]
    assert {pid: (row["role"], row["gpus"]) for pid, row in listed(job).items()} == {
        job.pid: ("launcher", []),
        worker: ("worker", [0]),
    }
    capture = Capture.of(job.pid, folders()).expect_ok()
    assert capture.rows[job.pid]["status"] == "skipped"
    assert_sound(capture.trace(worker))
    assert capture.trace(worker).steps()


def test_an_nccl_rank_that_is_in_no_variable(start, folders):
    job = start(python("shapes.py", "spawn", "1", "nccl")).ready(2)
    worker = job.introductions[1]["pid"]
    trace = Capture.of(job.pid, folders()).expect_ok().trace(worker)
    assert trace.top["distributedInfo"] == {"backend": "nccl", "rank": 0, "world_size": 1}
    assert_sound(trace)


def test_the_forked_children_of_a_gpu_worker_are_helpers(start, folders):
    job = start(python("shapes.py", "loader", "cuda")).ready(4)
    assert {pid: row["role"] for pid, row in listed(job).items()} == {it["pid"]: it["role"] for it in job.introductions}
    capture = Capture.of(job.pid, folders(), "--all").expect_ok()
    assert sum(row["status"] == "ok" for row in capture.rows.values()) == 3
    assert_sound(capture.trace(job.pid))


@pytest.mark.parametrize("framework", ["jax", "cupy"])
def test_a_framework_other_than_torch(start, folders, keep_recording, framework):
    pytest.importorskip(framework)
    job = start(python("other_frameworks.py", framework), env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}).ready()
    for duration in "500ms", "50ms":
        capture = Capture.of(job.pid, folders(), "--duration", duration, "--raw").expect_ok()
        assert_sound(capture.trace())
        print(capture.row["notes"], capture.trace().names("kernel", *CALLS))
    keep_recording(capture, framework)
    assert job.ask("ping") == "pong"


def test_a_bare_binary(start, folders, keep_recording, bare_binary):
    job = start([bare_binary]).ready()
    assert listed(job)[job.pid]["gpus"] == [0]
    for duration in "500ms", "50ms":
        capture = Capture.of(job.pid, folders(), "--duration", duration, "--raw").expect_ok()
        trace = capture.trace()
        assert_sound(trace)
        assert set(trace.names("kernel")) == {"void scale<float>(float*, float)"}
        assert set(trace.names("gpu_memcpy", "gpu_memset")) == {"Memcpy DtoH (Device -> Pageable)", "Memset (Device)"}
        assert set(trace.names(*CALLS)) == {
            "cudaLaunchKernel",
            "cudaMemcpy",
            "cudaMemsetAsync",
            "cudaMalloc",
            "cudaFree",
        }
    keep_recording(capture, "bare")


def test_a_bare_binary_under_gputap_run(start, folders, bare_binary):
    job = start([sys.executable, "-m", "gputap", "run", "--", bare_binary]).ready()
    assert "recorder is in it" in gputap("doctor", job.pid).stdout
    assert_sound(Capture.of(job.pid, folders()).expect_ok().trace())


def test_levels(start, folders):
    job = start(python("train.py", "cuda")).ready()
    for level, expected in ("kernels", {"kernel"}), ("ops", {"cpu_op"}), ("full", {"kernel", "cpu_op", "cuda_runtime"}):
        trace = Capture.of(job.pid, folders(), "--level", level).expect_ok().trace()
        assert {category for category in ("kernel", "cpu_op", "cuda_runtime") if trace.slices(category)} == expected
