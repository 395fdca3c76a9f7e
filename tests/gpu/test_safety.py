"""The job's own profiler, and its end, on a real GPU."""

import gzip
import json
import signal

import pytest

from tests.gpu.checks import assert_sound
from tests.support.processes import python, start_trace
from tests.support.traces import CALLS, Capture, TraceFile

pytestmark = pytest.mark.gpu


@pytest.fixture
def job(start):
    return start(python("train.py", "cuda")).ready()


def assert_whole(job, path, steps=3):
    """torch.profiler's trace has the same launches in each step, and the calls that we count as noise."""
    theirs = TraceFile(path)
    assert_sound(theirs)
    assert len(theirs.launched_kernels()) == len(theirs.slices("kernel"))
    assert all(count % steps == 0 for count in theirs.names("kernel").values())
    assert "cudaStreamIsCapturing" in theirs.names(*CALLS)
    assert "ERROR" not in job.stderr()


def end_ours_halfway_through_theirs(job, tracer, folder, path):
    job.ask("steps", 3)
    tracer.send_signal(signal.SIGINT)
    capture = Capture.finished(tracer, folder)
    job.ask("steps", 3)
    job.ask("stop_profiler", path)
    assert_whole(job, path, 6)
    return capture


@pytest.mark.parametrize("detach", ["auto", "never"])
def test_torch_profiler_after_ours_and_ours_after_it(job, folders, tmp_path, detach):
    for _ in range(2):
        assert_sound(Capture.of(job.pid, folders(), "--detach", detach).expect_ok().trace())
        job.ask("profile", tmp_path / "theirs.json", 3)
        assert_whole(job, tmp_path / "theirs.json")


def test_torch_profiler_that_is_running_keeps_cupti(job, folders, tmp_path):
    job.ask("pause")
    job.ask("start_profiler")
    tracer = start_trace(job.pid, folder := folders(), "--duration", "1m")
    capture = end_ours_halfway_through_theirs(job, tracer, folder, tmp_path / "theirs.json")
    assert (capture.status, capture.row["status"]) == (3, "partial")
    assert "already in use" in capture.row["reason"]
    assert len(capture.trace().steps()) == 2


def test_torch_profiler_that_starts_in_our_window_gets_cupti(job, folders, tmp_path):
    job.ask("pause")
    tracer = start_trace(job.pid, folder := folders(), "--duration", "1m")
    job.ask("steps", 3)
    job.ask("start_profiler")
    capture = end_ours_halfway_through_theirs(job, tracer, folder, tmp_path / "theirs.json")
    assert "CUPTI was left to it" in capture.row["reason"]
    assert_sound(capture.trace())
    assert 2 * len(capture.trace().slices("kernel")) == len(TraceFile(tmp_path / "theirs.json").slices("kernel"))


def test_jaxs_profiler_wins_too(start, folders, tmp_path):
    pytest.importorskip("jax")
    job = start(python("other_frameworks.py", "jax"), env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}).ready()
    tracer = start_trace(job.pid, folder := folders(), "--duration", "1m")
    job.ask("start_profiler", tmp_path / "jax")
    tracer.send_signal(signal.SIGINT)
    assert "CUPTI was left to it" in Capture.finished(tracer, folder).row["reason"]
    assert "already in use" in Capture.of(job.pid, folders()).row["reason"]
    job.ask("stop_profiler")
    (theirs,) = (tmp_path / "jax").rglob("perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(theirs.read_bytes()))["traceEvents"]
    assert any("kernel_details" in event.get("args", ()) for event in events)
    assert_sound(Capture.of(job.pid, folders()).expect_ok().trace())


@pytest.mark.parametrize(("code", "status"), [("sys.exit(7)", 7), ("os.kill(os.getpid(), 9)", -9)])
def test_a_job_that_ends_in_the_window(job, folders, code, status):
    tracer = start_trace(job.pid, folder := folders(), "--duration", "1m")
    job.ask("steps", 20)
    job.tell("evaluate", code)
    assert job.wait() == status
    capture = Capture.finished(tracer, folder)
    assert (capture.status, capture.row["status"]) == (3, "partial")
    assert_sound(trace := capture.trace())
    assert len(trace.slices("kernel")) > 0.7 * trace.names(*CALLS)["cudaLaunchKernel"]


def test_a_graph_captured_in_the_window(job, folders):
    tracer = start_trace(job.pid, folder := folders(), "--duration", "1m")
    job.ask("evaluate", "self.spare_graph = self.graphed(lambda batch=self.batch: batch.float().mean())")
    expected = job.ask("replay_spare_graph")
    tracer.send_signal(signal.SIGINT)
    assert "CUDA graphs" in Capture.finished(tracer, folder).expect_ok().row["notes"][0]
    assert job.ask("replay_spare_graph") == expected
