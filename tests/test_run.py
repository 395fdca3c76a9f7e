"""`gputap run`."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.native import compile_c, compile_library
from tests.support.processes import GPUTAP, gputap, has_recorder_mapped, python
from tests.support.traces import Capture

RUN = [*GPUTAP, "run", "--"]


@pytest.fixture
def without_ptrace(programs):
    return [programs / "forbid", "101", "errno"]


def test_where_ptrace_is_forbidden_the_refusal_names_the_way_out(start, folders, without_ptrace):
    job = start(python("shapes.py", "serve")).ready()
    reason = Capture.of(job.pid, folders(), prefix=without_ptrace).row["reason"]
    assert "Not permitted" in reason and "gputap run" in reason


@pytest.mark.parametrize("shape", ["fork", "spawn"])
def test_descendants_are_traced_without_ptrace(start, folders, without_ptrace, shape):
    job = start(
        [*RUN, "sh", "-c", '"$@"; exit', "sh", *python("shapes.py", shape)], env={"GLOO_SOCKET_IFNAME": "lo"}
    ).ready(3)
    capture = Capture.of(job.pid, folders(), prefix=without_ptrace).expect_ok()
    workers = [process["pid"] for process in job.introductions if process["role"] == "worker"]
    assert all(capture.trace(pid).steps() for pid in workers)
    assert os.listdir(f"/proc/{job.pid}/task") == [str(job.pid)], "a shell gets no thread"
    assert job.stderr() == ""


def test_arguments_streams_environment_and_status_pass_through():
    script = 'cat; printf "[%s]" "$@"; env | grep -v ^LD_PRELOAD= | sort; '
    script += "grep ^Sig[IB] /proc/self/status; echo oops >&2; exit 42"
    command = ["sh", "-c", script, "sh", "--help", "a b", "", "--", os.fsdecode(b"\xff")]
    plain, wrapped = (
        subprocess.run([*prefix, *command], input=b"in", capture_output=True, env={"PATH": os.environ["PATH"]})
        for prefix in (
            [],
            [
                sys.executable,
                "-c",
                f"import sys; sys.path += {sys.path}; import gputap.cli as c; c.main()",
                "run",
                "--",
            ],
        )
    )
    assert (wrapped.returncode, wrapped.stdout, wrapped.stderr) == (42, plain.stdout, b"oops\n")


def test_a_signal_reaches_the_command_itself(start):
    job = start([*RUN, "sh", "-c", "echo {}; exec cat"]).ready()
    job.process.send_signal(signal.SIGUSR2)
    assert job.wait() == -signal.SIGUSR2


def test_a_command_that_cannot_be_run():
    assert gputap("run", "--", "no-such-program").returncode == 127
    assert gputap("run", "--", "/etc/passwd").returncode == 126
    assert gputap("run").returncode == 2


def test_dlopen_still_searches_its_callers_own_folders(tmp_path):
    (tmp_path / "empty.c").touch()
    compile_library(tmp_path / "libbeside.so", tmp_path / "empty.c")
    (tmp_path / "main.c").write_text(
        '#include <dlfcn.h>\nint main() { return dlopen("libbeside.so", RTLD_NOW) ? 5 : 1; }'
    )
    program = compile_c(tmp_path / "main", tmp_path / "main.c", "-Wl,--enable-new-dtags,-rpath,$ORIGIN", "-ldl")
    assert gputap("run", "--", program).returncode == 5


def test_a_forked_child_has_its_descriptors_to_itself_and_ends_with_its_last_thread(tmp_path):
    (tmp_path / "empty.c").touch()
    script = f"""if True:
        import ctypes, os, threading
        ctypes.CDLL("{compile_library(tmp_path / "libtorch_cpu.so", tmp_path / "empty.c")}")
        assert len(os.listdir("/proc/self/task")) == 2

        def reopen_input():
            if child := os.fork():
                statuses.append(os.waitpid(child, 0)[1])
            elif (os.close(0), os.open(os.devnull, os.O_RDONLY))[1] != 0:
                os._exit(1)

        statuses = []
        for _ in range(500):
            (thread := threading.Thread(target=reopen_input)).start()
            thread.join()
        print(set(statuses))
    """
    assert gputap("run", "--", sys.executable, "-c", script).stdout == "{0}\n"


def test_a_limit_on_file_sizes_does_not_kill_the_job(tmp_path):
    (tmp_path / "main.c").write_text(
        '#include <dlfcn.h>\nint main() { return dlopen("libtorch.so", RTLD_NOW) ? 1 : 5; }'
    )
    program = compile_c(tmp_path / "main", tmp_path / "main.c", "-ldl")
    assert gputap("run", "--", "sh", "-c", 'ulimit -f 10240; exec "$0"', program).returncode == 5


def test_a_disabled_job_gets_no_recorder(start):
    job = start([*RUN, *python("shapes.py", "stubborn")], env={"GPUTAP_DISABLE": 1}).ready()
    assert not has_recorder_mapped(job.pid)
