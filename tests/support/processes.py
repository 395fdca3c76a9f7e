"""Starts real jobs and the real command."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
JOBS = ROOT / "tests" / "jobs"
GPUTAP = [sys.executable, "-m", "gputap"]
PATIENCE = 120


def wait_until(condition, what, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)
    return result


def python(script, *arguments, interpreter=sys.executable):
    return [interpreter, JOBS / script, *arguments]


class Job:
    """A process group that says things as JSON lines and takes commands as lines."""

    def __init__(self, command, env=None, **options):
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={**os.environ, "OMP_NUM_THREADS": "1", **{name: str(value) for name, value in (env or {}).items()}},
            start_new_session=True,
            text=True,
            **options,
        )
        self.pid = self.process.pid
        self._said = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        with self.process.stdout:
            for line in self.process.stdout:
                if line.startswith("{"):
                    self._said.put(json.loads(line))
        self._said.put(None)

    def hear(self):
        said = self._said.get(timeout=PATIENCE)
        assert said is not None, f"the job ended with status {self.process.wait()}:\n{self.stderr()}"
        return said

    def ready(self, count=1):
        """Waits until `count` processes have introduced themselves, and keeps what they said."""
        self.introductions = [self.hear() for _ in range(count)]
        return self

    def tell(self, *words):
        self.process.stdin.write(json.dumps(words, default=str) + "\n")
        self.process.stdin.flush()

    def ask(self, *words):
        self.tell(*words)
        return self.hear()["answer"]

    def stderr(self):
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode(errors="replace")

    def wait(self):
        return self.process.wait(PATIENCE)

    def kill(self):
        if self.process.poll() is None:
            # torchrun gives its workers sessions of their own.
            for descendant in psutil.Process(self.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    descendant.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._errors.close()


def gputap(*arguments, prefix=(), **options):
    done = subprocess.run(
        [*prefix, *GPUTAP, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def start_trace(pid, folder, *arguments, **options):
    """Returns once the window is open."""
    command = [*GPUTAP, "trace", str(pid), "-o", str(folder), "--json", *arguments]
    tracer = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
    said = []
    while (line := tracer.stderr.readline()) != "Recording...\n":
        said.append(line)
        assert line, "".join(said)
    return tracer


def footprint(pid):
    """Threads and open files."""
    return len(os.listdir(f"/proc/{pid}/task")), len(os.listdir(f"/proc/{pid}/fd"))


def has_recorder_mapped(pid):
    return "gputap-control" in Path(f"/proc/{pid}/maps").read_text()


def as_user(uid):
    """A prefix for commands. It may still read any file, since Python may be installed in root's home."""
    capabilities = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *capabilities]
