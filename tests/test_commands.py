"""The command's contract: output, exit status, and what it says when it cannot."""

import json
import os
import pty
import subprocess
import sys
import threading

import psutil
import pytest

import gputap as package
from tests.support.processes import GPUTAP, gputap, has_recorder_mapped, python, start_trace
from tests.support.traces import Capture

BRIEF = "--duration", "50ms"


def test_the_manifest_is_printed_and_saved(trainer, folders):
    capture = Capture.of(trainer.pid, folders(), *BRIEF).expect_ok()
    assert json.loads((capture.folder / "manifest.json").read_text()) == capture.manifest
    assert capture.manifest["version"] == 1
    assert (
        capture.row.items()
        >= {"pid": trainer.pid, "rank": None, "role": "worker", "status": "ok", "reason": None}.items()
    )
    assert capture.row["file"].endswith(".pt.trace.json.gz")
    assert {path.stat().st_mode & 0o777 for path in capture.folder.iterdir()} == {0o600}


def test_the_default_folder_and_the_summary(trainer, tmp_path):
    done = gputap("trace", trainer.pid, *BRIEF, cwd=tmp_path)
    (folder,) = tmp_path.iterdir()
    assert done.returncode == 0 and f"1 trace in {folder}" in done.stdout and "Where the time goes" in done.stdout


def test_from_python(trainer, folders):
    stages = []
    manifest = package.capture(
        trainer.pid, folder := folders(), duration=0.05, progress=lambda stage, _: stages.append(stage)
    )
    assert manifest == json.loads((folder / "manifest.json").read_text())
    assert manifest["processes"][0]["status"] == "ok"
    assert list(dict.fromkeys(stages)) == ["attaching", "recording", "writing"]
    for wrong in {"level": "all"}, {"duration": float("nan")}, {"pids": "12"}:
        with pytest.raises(package.GputapError):
            package.capture(**{"pids": trainer.pid, "output": folders(), **wrong})


def test_from_python_in_the_jobs_waiting_parent_and_in_the_job_itself(start, folders):
    job = start(python("shapes.py", "serve")).ready()
    waiter = threading.Thread(target=job.process.wait, daemon=True)
    waiter.start()
    assert package.capture(job.pid, folders(), duration=0.05)["processes"][0]["status"] == "ok"
    assert waiter.is_alive() and job.process.returncode is None

    script = f"""if True:
        import gputap, os, threading, torch
        result = []
        threading.Thread(target=lambda: result.append(gputap.capture(os.getpid(), {str(folders())!r}))).start()
        while not result:
            torch.ones(200, 200).sum()
        print(result[0]["processes"][0]["status"])
    """
    assert subprocess.check_output([sys.executable, "-c", script], timeout=120) == b"ok\n"


def test_an_earlier_capture_is_never_replaced(trainer, folders):
    folder = Capture.of(trainer.pid, folders(), *BRIEF).expect_ok().folder
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = gputap("trace", trainer.pid, "-o", folder)
    assert done.returncode == 1 and "already holds a capture" in done.stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    (folder / "manifest.json").unlink()
    Capture.of(trainer.pid, folder, *BRIEF).expect_ok()
    assert all(path.read_bytes() == data for path, data in before.items() if path.name != "manifest.json")


def test_an_attempt_that_wrote_no_trace_may_be_repeated(trainer, folders):
    capture = Capture.of(trainer.pid, folders(), *BRIEF, "--level", "kernels")
    assert capture.status == 1 and "uses no GPU" in capture.row["reason"]
    Capture.of(trainer.pid, capture.folder, *BRIEF).expect_ok()


def test_two_captures_cannot_share_a_folder_or_a_process(trainer, folders):
    with start_trace(trainer.pid, folder := folders(), "--duration", "1m") as first:
        try:
            assert "Another gputap is writing" in gputap("trace", trainer.pid, "-o", folder).stderr
            second = Capture.of(trainer.pid, folders())
            assert second.status == 1 and "Another gputap is tracing" in second.row["reason"]
            assert not list(folder.iterdir()), "no file shows before it is whole"
        finally:
            first.kill()


def test_idle_disabled_and_unwritable(start, folders, tmp_path):
    job = start(python("train.py")).ready()
    (tmp_path / "file").touch()
    for unwritable in tmp_path / "file" / "folder", "/proc":
        done = gputap("trace", job.pid, "-o", unwritable)
        assert done.returncode == 1 and f"Cannot write to {unwritable}" in done.stderr

    job.ask("evaluate", "os.environ['GPUTAP_DISABLE'] = '1'")
    capture = Capture.of(job.pid, folders())
    assert (capture.status, capture.row["status"]) == (1, "skipped") and "GPUTAP_DISABLE" in capture.row["reason"]
    assert not json.loads(gputap("ps", job.pid, "--json").stdout)["processes"][0]["attachable"]
    doctor = gputap("doctor", job.pid)
    assert doctor.returncode == 1 and "GPUTAP_DISABLE" in doctor.stdout
    assert not has_recorder_mapped(job.pid)

    job.ask("evaluate", "del os.environ['GPUTAP_DISABLE']; self.paused = True")
    capture = Capture.of(job.pid, folders(), *BRIEF)
    assert (capture.status, capture.row["status"], capture.row["file"]) == (1, "skipped", None)
    assert "idle" in capture.row["reason"]


def test_pids_that_lead_nowhere(trainer, start, folders):
    other, missing = start(["cat"]), 2**22 + 1
    capture = Capture.of([trainer.pid, other.pid, missing], folders(), *BRIEF)
    assert capture.status == 3 and capture.rows[trainer.pid]["status"] == "ok"
    assert "has loaded PyTorch or CUDA" in capture.rows[other.pid]["reason"]
    assert "no process" in capture.rows[missing]["reason"]
    assert Capture.of(missing, folders()).status == gputap("ps", missing).returncode == 1
    thread = max(each.id for each in psutil.Process(trainer.pid).threads())
    assert f"thread of process {trainer.pid}" in Capture.of(thread, folders()).row["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--duration", "5"], "a number and a unit"),
        (["--duration", "11m"], "between 1ms and 10m"),
        (["--level", "all"], "kernels"),
        (["--cupti", "/etc/passwd"], "libcupti.so"),
        (["python"], "valid integer"),
    ],
)
def test_wrong_usage(tmp_path, arguments, message):
    done = gputap("trace", 2**22 + 1, *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr
    assert not list(tmp_path.iterdir())


def test_with_no_pid(start, tmp_path, needs_root):
    """In a pid namespace, where only these jobs exist."""
    namespace = start(["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", "echo {}; exec cat"]).ready()
    inside = [
        "nsenter",
        "--pid",
        "--mount",
        f"--wd={tmp_path}",
        "-t",
        str(psutil.Process(namespace.pid).children()[0].pid),
    ]
    done = gputap("trace", prefix=inside)
    assert done.returncode == 1 and "No PyTorch or CUDA process" in done.stderr and not list(tmp_path.iterdir())

    first = start([*inside, *python("train.py")]).ready().introductions[0]["pid"]
    assert list(Capture.of([], tmp_path / "one", *BRIEF, prefix=inside).expect_ok().rows) == [first]

    second = start([*inside, *python("shapes.py", "serve")]).ready().introductions[0]["pid"]
    done = gputap("trace", prefix=inside)
    assert done.returncode == 1 and "2 jobs" in done.stderr and f"  {second}  " in done.stderr

    terminal, other_end = pty.openpty()
    os.write(terminal, b"7\n2\n")
    command = [*inside, *GPUTAP, "trace", *BRIEF]
    done = subprocess.run(
        command, stdin=other_end, stderr=other_end, stdout=subprocess.PIPE, env={**os.environ, "TERM": "xterm"}
    )
    shown = os.read(terminal, 1 << 16).decode()
    assert done.returncode == 0 and f"(pid {second})".encode() in done.stdout
    assert "a number from 1 to 2" in shown and "━" in shown


def test_doctor(trainer):
    done = gputap("doctor", trainer.pid, "--json")
    checks = {check["topic"]: check for check in json.loads(done.stdout)["checks"]}
    assert done.returncode == 0 and checks.keys() >= {"recorder", "ptrace", "driver", "attach", "torch"}
    assert trainer.introductions[0]["torch"] in checks["torch"]["message"]


def test_help_and_ps_load_no_heavy_library(trainer):
    for arguments in ["--help"], ["ps", str(trainer.pid)]:
        imports = subprocess.run(
            [sys.executable, "-X", "importtime", *GPUTAP[1:], *arguments], capture_output=True, text=True
        ).stderr
        assert " gputap.cli" in imports and not any(f" {name}\n" in imports for name in ("pyarrow", "numpy", "torch"))
