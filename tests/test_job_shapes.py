"""Real jobs of each shape: `ps` gives each process its true role, and `trace` gets every worker."""

import json
import sys

import pytest

from tests.support.processes import JOBS, gputap, has_recorder_mapped, python
from tests.support.traces import Capture

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
# torch's rendezvous listens on every interface, so each job gets a network of its own.
OWN_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def listed(job):
    return {row["pid"]: row for row in json.loads(gputap("ps", job.pid, "--json").stdout)["processes"]}


def assert_roles(rows, job):
    for process in job.introductions:
        assert (rows[process["pid"]]["role"], rows[process["pid"]]["rank"]) == (process["role"], process.get("rank"))
    workers = {process["pid"] for process in job.introductions if process["role"] == "worker"}
    assert {pid for pid, row in rows.items() if row["role"] == "worker"} == workers


def traced(job, folder, *arguments):
    capture = Capture.of(job.pid, folder, *arguments).expect_ok()
    assert_roles(capture.rows, job)
    for row in capture.rows.values():
        assert row["status"] == ("ok" if row["role"] == "worker" else "skipped")
        assert bool(row["file"]) != bool(row["reason"])
    assert {path.name for path in folder.iterdir()} == {
        "manifest.json",
        *filter(None, (row["file"] for row in capture.rows.values())),
    }
    return capture


def assert_ranks_agree(capture):
    traces = [capture.trace(pid) for pid, row in capture.rows.items() if row["file"]]
    infos = sorted((trace.top["distributedInfo"] for trace in traces), key=lambda info: info["rank"])
    assert infos == [{"backend": "gloo", "rank": rank, "world_size": 2} for rank in range(2)]
    offsets = set()
    for trace in traces:
        marks = [event for event in trace.slices("user_annotation") if event["name"].startswith("true step")]
        assert len(trace.steps()) > 3 and trace.names("user_annotation")["gloo:all_reduce"]
        for step, (mark,) in zip(trace.steps(), trace.by_step(marks), strict=True):
            offsets.add(int(mark["name"].split()[-1]) - int(step["name"].split("#")[1]))
    assert len(offsets) == 1, "a step has one number on all ranks"
    assert len({trace.top["baseTimeNanoseconds"] for trace in traces}) == 1


def test_torchrun_under_wrappers(start, folders, needs_root):
    wrapper = python("shapes.py", "wrapper")
    command = [*OWN_NETWORK, *wrapper, *wrapper, *TORCHRUN, JOBS / "shapes.py", "data_parallel"]
    job = start(command, env=LOOPBACK).ready(4)
    assert_roles(rows := listed(job), job)
    assert [row["role"] for row in rows.values()] == ["launcher"] * 3 + ["worker"] * 2
    assert {row["job"] for row in rows.values()} == {job.pid}
    assert "      ├─ " in gputap("ps", job.pid).stdout
    for _ in range(3):
        assert_ranks_agree(traced(job, folders()))
    assert [has_recorder_mapped(pid) for pid in rows] == [False] * 3 + [True] * 2


def test_accelerate_launch(start, folders, needs_root):
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    job = start([*OWN_NETWORK, *launch, JOBS / "shapes.py", "accelerated", "cpu"], env=LOOPBACK).ready(2)
    assert_roles(rows := listed(job), job)
    assert rows[job.pid]["role"] == "launcher"
    assert_ranks_agree(traced(job, folders()))


def test_spawned_ranks_that_are_in_no_variable(start, folders):
    job = start(python("shapes.py", "spawn"), env=LOOPBACK).ready(3)
    assert_roles(listed(job), job)
    assert_ranks_agree(traced(job, folders()))


@pytest.mark.parametrize(("shape", "processes"), [("fork", 3), ("beside", 2)])
def test_forked_workers(start, folders, shape, processes):
    job = start(python("shapes.py", shape)).ready(processes)
    assert_roles(listed(job), job)
    capture = traced(job, folders())
    assert all(capture.trace(pid).steps() for pid, row in capture.rows.items() if row["file"])
    assert_roles(Capture.of(job.pid, folders(), "--level", "kernels").rows, job)  # which records nothing here


def test_ops_settle_what_cannot_be_seen_from_outside(start, folders):
    traced(start(python("shapes.py", "beside_slowly")).ready(2), folders(), "--duration", "1s")


def test_a_server_whose_model_runs_in_a_childs_threads(start, folders):
    job = start(python("shapes.py", "engine")).ready(2)
    capture = traced(job, folders())
    (engine,) = (pid for pid, row in capture.rows.items() if row["file"])
    trace = capture.trace(engine)
    names = {event["tid"]: event["args"]["name"] for event in trace.events if event["name"] == "thread_name"}
    handlers = {names[event["tid"]].split()[-1] for event in trace.slices("user_annotation")}
    assert handlers == {f"(handler-{number})" for number in range(3)}
    assert not trace.steps()


def test_helpers_are_skipped_unless_asked_for(start, folders):
    job = start(python("shapes.py", "loader")).ready(4)
    assert_roles(listed(job), job)
    loaders = [pid for pid, row in traced(job, folders()).rows.items() if "DataLoader" in (row["reason"] or "")]
    assert len(loaders) == 2 and not any(map(has_recorder_mapped, loaders))
    capture = Capture.of(job.pid, folders(), "--all").expect_ok()
    for pid in loaders:
        assert capture.rows[pid]["role"] == "helper"
        assert capture.trace(pid).names("cpu_op")["aten::stack"]
    assert Capture.of(loaders[0], folders()).expect_ok().row["file"], "one that is named is traced"


def test_threads_that_come_and_go(start, folders):
    trace = traced(start(python("shapes.py", "churn")).ready(), folders(), "--duration", "200ms").trace()
    ops = [event for event in trace.slices("cpu_op") if event["name"] == "aten::ones"]
    assert len({op["tid"] for op in ops}) == len(ops) > 20
