"""Installed in a clean environment, outside the checkout, gputap traces a job from another environment."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.processes import ROOT


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("source")
    for name in "src", "recorder":
        shutil.copytree(ROOT / name, folder / name)
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(ROOT / name, folder)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "all"],
    ):
        run("git", *command, cwd=folder)
    return folder


@pytest.mark.timeout(600)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_install(source, trainer, tmp_path, origin):
    requirement = f"git+file://{source}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, source)  # by way of the source distribution
        (requirement,) = tmp_path.glob("gputap-*-py3-none-linux_*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    run(sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python", "install", "--no-compile", requirement)
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))
    manifest = json.loads(run(tmp_path / "env/bin/gputap", "trace", str(trainer.pid), "--json", cwd=tmp_path))
    assert manifest["processes"][0]["overview"]["steps"] > 0
