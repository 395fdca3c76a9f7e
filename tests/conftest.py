import contextlib
import itertools
import os
import signal
import subprocess

import pytest

from tests.support.native import NATIVE, compile_c
from tests.support.processes import Job, python

# Started in the background, we may have these ignored, and gputap would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTSTP, signal.SIG_DFL)


@pytest.fixture
def start():
    """Starts jobs that end with the test."""
    with contextlib.ExitStack() as jobs:
        yield lambda command, **options: jobs.enter_context(Job(command, **options))


@pytest.fixture
def folders(tmp_path):
    """Gives a new output folder each time."""
    numbers = itertools.count()
    return lambda: tmp_path / f"capture-{next(numbers)}"


@pytest.fixture(scope="session")
def paused_trainer():
    with Job(python("train.py")) as job:
        job.ready().ask("pause")
        yield job


@pytest.fixture
def trainer(paused_trainer):
    """A training job for the tests that leave it as they found it. Between them it leaves the cores free."""
    paused_trainer.ask("pause", False)
    yield paused_trainer
    paused_trainer.ask("pause")


@pytest.fixture
def needs_root():
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"]).returncode != 0:
        pytest.skip("needs root, with the right to make namespaces")


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name in "victim", "forbid":
        compile_c(folder / name, NATIVE / f"{name}.c", "-Wl,-z,now", "-ldl")
    return folder
