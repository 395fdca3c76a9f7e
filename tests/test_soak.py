import subprocess
import sys

from tests.support.processes import ROOT


def test_a_short_soak():
    command = [sys.executable, "-m", "benchmarks.soak", "--cycles", "45", "--seed", "1", "--first-act", "12"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert "3  first attach, killed" in done.stdout and "killed at random" in done.stdout
