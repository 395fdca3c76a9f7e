import os
import subprocess

import pytest

from tests.support.native import NATIVE, RECORDER, compile_c


@pytest.mark.parametrize("sanitizer", ["address", "undefined", "thread"])
def test_the_ring_and_the_name_table(tmp_path, sanitizer):
    sources = NATIVE / "ring_stress.c", RECORDER / "names.c"
    program = compile_c(tmp_path / "stress", f"-fsanitize={sanitizer}", "-fno-sanitize-recover", "-g", *sources)
    # Older sanitizer runtimes do not start under recent kernels' address randomisation.
    done = subprocess.run(["setarch", os.uname().machine, "-R", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "sound\n", "")
