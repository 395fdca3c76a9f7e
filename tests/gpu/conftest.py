import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.native import NATIVE


@pytest.fixture(scope="session")
def bare_binary(tmp_path_factory):
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        pytest.skip("needs nvcc")
    binary = tmp_path_factory.mktemp("bare") / "bare"
    subprocess.run([nvcc, "-arch=native", "-o", binary, NATIVE / "bare.cu"], check=True)
    return binary


@pytest.fixture
def keep_recording():
    """With GPUTAP_RECORDINGS set to a folder, saves what tests/recordings is made of."""

    def keep(capture, name):
        if folder := os.environ.get("GPUTAP_RECORDINGS"):
            Path(folder).mkdir(exist_ok=True)
            (recording,) = capture.folder.glob("*.recording.zip")
            shutil.copy(recording, Path(folder, f"{name}.recording.zip"))

    return keep
