"""The recorder's use of CUPTI, against stand-in libraries. tests/gpu does the same on a real GPU."""

import signal

import pytest

from tests.support.native import NATIVE, compile_library
from tests.support.processes import python, start_trace, wait_until
from tests.support.traces import Capture

BRIEF = "--duration", "100ms"
LAUNCH, GRAPH_LAUNCH, NOISE = 1, 2, 3


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    cuda = compile_library(folder / "libcuda.so.1", NATIVE / "stand_in_cuda.c")
    cupti = compile_library(folder / "libcupti.so.13", NATIVE / "stand_in_cupti.c", cuda)
    compile_library(folder / "librival.so", NATIVE / "rival.c", cupti)
    return folder


@pytest.fixture
def job(start, libraries):
    """It has CUPTI loaded, by a profiler of its own that is not running."""
    return start(python("stand_in.py", libraries, "rival")).ready()


def test_a_job_without_cupti_gets_the_one_in_its_environment(start, libraries, folders):
    job = start(python("stand_in.py", libraries), env={"LD_LIBRARY_PATH": libraries}).ready()
    trace = Capture.of(job.pid, folders(), *BRIEF).expect_ok().trace()
    assert set(trace.names("kernel")) == {"tick(float*)"}
    assert set(trace.names("cuda_driver")) == {"cuLaunchKernel"}
    assert {event["tid"] for event in trace.slices("cuda_driver")} == {job.pid}
    assert trace.top["deviceProperties"][0]["name"] == "Stand-in GPU"


def test_a_named_cupti_reaches_a_job_that_cannot_see_it(start, libraries, folders, tmp_path, needs_root):
    hidden = tmp_path / "hidden"
    hidden.mkdir()
    (hidden / "libcupti.so.13").write_bytes((libraries / "libcupti.so.13").read_bytes())
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
    job = start([*hide, *python("stand_in.py", libraries)]).ready()
    assert Capture.of(job.pid, folders(), *BRIEF, "--cupti", hidden).expect_ok().trace().slices("kernel")


def test_a_library_that_is_not_cupti_is_named(start, libraries, folders):
    job = start(python("stand_in.py", libraries)).ready()
    capture = Capture.of(job.pid, folders(), *BRIEF, "--cupti", libraries / "libcuda.so.1")
    assert (capture.status, capture.row["status"]) == (1, "failed")
    assert "is not CUPTI" in capture.row["reason"]
    Capture.of(job.pid, folders(), *BRIEF, "--cupti", libraries).expect_ok()


def test_each_capture_detaches_and_puts_back_what_it_changed(job, folders):
    for count in 1, 2:
        assert Capture.of(job.pid, folders(), *BRIEF).expect_ok().row["notes"] == [
            "CUPTI was detached after the capture."
        ]
        assert job.ask("read", "finalized") == count
        assert not any(
            job.ask("read", name) for name in ("enabled_kinds", "silenced_calls", "thread_id_type", "subscriber")
        )


def test_detach_never(job, folders):
    assert "--detach never" in Capture.of(job.pid, folders(), *BRIEF, "--detach", "never").expect_ok().row["notes"][0]
    assert job.ask("read", "finalized") == job.ask("read", "subscriber") == 0


@pytest.mark.parametrize("level", ["kernels", "full"])
def test_cupti_stays_for_good_once_it_has_seen_a_graph(job, folders, level):
    for call in GRAPH_LAUNCH, LAUNCH:
        job.ask("make_calls", call)
        capture = Capture.of(job.pid, folders(), *BRIEF, "--level", level).expect_ok()
        assert "CUDA graphs" in capture.row["notes"][0]
        assert bool(capture.trace().slices("cuda_driver")) == (level == "full")
    assert job.ask("read", "finalized") == 0


@pytest.mark.parametrize(("next_call", "detaches"), [(LAUNCH, 1), (GRAPH_LAUNCH, 0)])
def test_an_idle_job_detaches_after_its_next_launch_unless_that_is_a_graph(job, folders, next_call, detaches):
    job.ask("make_calls", NOISE)
    for _ in range(2):  # neither a watchdog's questions nor the recorder's own are the moment
        assert "next launch" in Capture.of(job.pid, folders(), *BRIEF).row["notes"][0]
    assert job.ask("read", "finalized") == 0
    job.ask("make_calls", next_call, NOISE)
    assert (job.ask("read", "finalized"), job.ask("read", "subscriber")) == (detaches, 0)


def test_an_unknown_version_is_refused_and_never_detached(job, folders):
    job.ask("write", "version", 140000)
    assert "--allow-untested" in Capture.of(job.pid, folders(), *BRIEF).row["reason"]
    assert "this version" in Capture.of(job.pid, folders(), *BRIEF, "--allow-untested").expect_ok().row["notes"][0]


def test_launches_without_kernels_are_not_ok(job, folders):
    job.ask("write", "loses_kernels", 1)
    capture = Capture.of(job.pid, folders(), *BRIEF)
    assert (capture.status, capture.row["status"]) == (3, "partial")
    assert "launches but no kernels" in capture.row["reason"]


def test_a_stuck_gpu_is_reported_and_not_detached_from(job, folders):
    job.ask("write", "gpu_is_stuck", 1)
    assert "had not finished" in Capture.of(job.pid, folders(), *BRIEF).row["reason"]
    assert job.ask("read", "finalized") == 0


def test_a_running_profiler_is_left_alone(job, folders):
    assert job.ask("rival", "rival_start") == 0
    kinds = job.ask("read", "enabled_kinds")
    assert "already in use" in Capture.of(job.pid, folders(), *BRIEF).row["reason"]
    assert job.ask("read", "enabled_kinds") == kinds


def test_a_profiler_that_starts_in_the_window_gets_cupti(job, folders, libraries):
    tracer = start_trace(job.pid, folder := folders(), "--duration", "1m")
    job.ask("read", "finalized")  # a round of launches
    assert job.ask("rival", "rival_start") == 0
    tracer.send_signal(signal.SIGINT)
    capture = Capture.finished(tracer, folder)
    assert capture.row["status"] == "partial"
    assert "CUPTI was left to it" in capture.row["reason"]
    assert capture.trace().slices("kernel")
    job.ask("rival", "rival_flush")
    rival = libraries / "librival.so"
    assert job.ask("read", "bytes_received", rival) and not job.ask("read", "foreign_buffers", rival)
    assert job.ask("read", "enabled_kinds") and not job.ask("read", "silenced_calls")


def test_so_does_one_that_finds_cupti_by_name(job, folders):
    tracer = start_trace(job.pid, folder := folders(), "--duration", "1m")
    assert job.ask("subscribe_by_name") == 0
    assert job.ask("read", "enabled_kinds") == 0
    tracer.send_signal(signal.SIGINT)
    assert "CUPTI was left to it" in Capture.finished(tracer, folder).row["reason"]


def test_cupti_is_put_back_when_gputap_is_killed(job, folders):
    with start_trace(job.pid, folders(), "--duration", "1m") as tracer:
        assert job.ask("read", "enabled_kinds")
        tracer.kill()
    wait_until(lambda: job.ask("read", "finalized"), "CUPTI is detached", patience=20)
    assert not job.ask("read", "enabled_kinds")


def test_an_exit_in_the_window_flushes_the_last_kernels(job, folders):
    tracer = start_trace(job.pid, folder := folders(), "--duration", "1m")
    job.ask("read", "finalized")
    job.tell("exit", 7)
    assert job.wait() == 7
    capture = Capture.finished(tracer, folder)
    assert capture.row["status"] == "partial"
    assert capture.trace().slices("kernel")
