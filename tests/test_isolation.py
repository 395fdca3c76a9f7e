"""Containers and users."""

import json
import os
import subprocess

import psutil
import pytest

import gputap as package
from tests.support.processes import as_user, gputap, has_recorder_mapped, python
from tests.support.traces import OPS, Capture

OWNER, STRANGER = 60001, 60002
CONTAINER = """
    mount -t tmpfs -o ro none "$0" && mount -t tmpfs -o size=4k none /dev/shm && mount -o remount,bind,ro / &&
    head -c 4096 /dev/zero >/dev/shm/full && mount -t tmpfs none /var/tmp && TMPDIR=/var/tmp exec "$@"
"""

pytestmark = pytest.mark.usefixtures("needs_root")


@pytest.fixture
def open_folder(tmp_path):
    tmp_path.chmod(0o777)
    return tmp_path


def test_a_job_in_a_container_is_traced_from_the_host(start, folders):
    """Other pid, mount and network namespaces; another user; a read-only root; a full /dev/shm; none of our files."""
    namespaces = ["unshare", "--pid", "--mount-proc", "--net", "--ipc", "--fork"]
    outer = start(
        [*namespaces, "sh", "-c", CONTAINER, package.__path__[0], *as_user(OWNER), *python("train.py")]
    ).ready()
    (job,) = psutil.Process(outer.pid).children()
    assert outer.introductions[0]["pid"] == 1 and not os.listdir(f"/proc/{job.pid}/root{package.__path__[0]}")
    for _ in range(2):
        trace = Capture.of(outer.pid, folders(), "--duration", "100ms").expect_ok().trace(job.pid)
        assert trace.steps() and {(op["pid"], op["tid"]) for op in trace.slices(*OPS)} == {(job.pid, job.pid)}
    assert outer.stderr() == ""


def test_only_the_jobs_user_and_root_can_trace_it(start, open_folder):
    job = start([*as_user(OWNER), *python("shapes.py", "serve")]).ready()

    def assert_stranger_is_refused():
        capture = Capture.of(job.pid, open_folder / "stranger", prefix=as_user(STRANGER))
        assert (capture.status, capture.row["status"]) == (1, "failed")
        assert f"belongs to user {OWNER}" in capture.row["reason"] and "sudo" in capture.row["reason"]

    assert_stranger_is_refused()
    assert not has_recorder_mapped(job.pid)
    assert not json.loads(gputap("ps", job.pid, "--json", prefix=as_user(STRANGER)).stdout)["processes"][0][
        "attachable"
    ]

    under_sudo = {**os.environ, "SUDO_UID": str(OWNER), "SUDO_GID": str(OWNER)}
    assert Capture.of(job.pid, open_folder / "root", env=under_sudo).expect_ok().trace().path.stat().st_uid == OWNER
    Capture.of(job.pid, open_folder / "owner", prefix=as_user(OWNER)).expect_ok()

    assert_stranger_is_refused()
    for uid, is_allowed in (OWNER, True), (STRANGER, False):
        done = subprocess.run([*as_user(uid), "head", "-c", "8", f"/proc/{job.pid}/fd/200"], capture_output=True)
        assert done.stdout == (b"\1gputap1" if is_allowed else b"")


def test_an_ordinary_user_attaches_to_their_own_job(start, open_folder):
    job = start([*as_user(OWNER), *python("shapes.py", "serve")]).ready()
    Capture.of(job.pid, open_folder / "owner", prefix=as_user(OWNER)).expect_ok()
