"""Other versions of torch and Python: `make matrix`. Each environment is several gigabytes, and is kept in .matrix."""

import glob
import os
import shutil
import subprocess

import pytest

from tests.support.processes import GPUTAP, ROOT, python
from tests.support.torch_layout import assert_torch_layout
from tests.support.traces import OPS, Capture, TraceFile

pytestmark = pytest.mark.matrix
MATRIX = [("3.9", "2.1.2"), ("3.12", "2.5.1"), ("3.13", "2.14.1"), ("3.13", "2.16.0")]


@pytest.fixture(scope="module", params=MATRIX, ids=lambda pair: "py{}-torch{}".format(*pair))
def environment(request):
    python_version, torch_version = request.param
    folder = ROOT / ".matrix" / f"py{python_version}-torch{torch_version}"
    if not list(folder.glob(f"lib/*/site-packages/torch-{torch_version}*.dist-info")):
        from_pyenv = glob.glob(os.path.expanduser(f"~/.pyenv/versions/{python_version}.*/bin/python"))
        interpreter = next(iter(from_pyenv), None) or shutil.which(f"python{python_version}")
        if not interpreter:
            pytest.skip(f"needs python{python_version}")
        subprocess.run([interpreter, "-m", "venv", folder], check=True)
        numpy = "numpy<2" if torch_version == "2.1.2" else "numpy"
        subprocess.run([folder / "bin/pip", "install", "--quiet", f"torch=={torch_version}", numpy], check=True)
    return folder


def test_layouts(environment, tmp_path):
    (torch,) = environment.glob("lib/*/site-packages/torch")
    assert_torch_layout(torch, tmp_path)


@pytest.mark.parametrize("way_in", [[], [*GPUTAP, "run", "--"]], ids=["attach", "run"])
def test_ops_equal_torch_profilers(environment, start, folders, tmp_path, way_in):
    job = start([*way_in, *python("train.py", interpreter=environment / "bin/python")]).ready()
    ours = Capture.of(job.pid, folders()).expect_ok().trace()
    job.ask("profile", tmp_path / "theirs.json", 1)
    assert len(ours.steps()) >= 3
    for step in ours.ops_per_step():
        assert step == TraceFile(tmp_path / "theirs.json").names(*OPS)
    job.tell("evaluate", "sys.exit(7)")
    assert job.wait() == 7


@pytest.mark.parametrize(("shape", "processes"), [("loader", 4), ("spawn", 3)])
def test_roles_and_ranks(environment, start, folders, shape, processes):
    job = start(python("shapes.py", shape, interpreter=environment / "bin/python"), env={"GLOO_SOCKET_IFNAME": "lo"})
    job.ready(processes)
    rows = Capture.of(job.pid, folders()).expect_ok().rows
    names_its_threads = not environment.name.endswith(("2.1.2", "2.5.1"))
    for process in job.introductions:
        row = rows[process["pid"]]
        assert (row["role"], row["rank"]) == (process["role"], process.get("rank") if names_its_threads else None)
