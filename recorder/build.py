"""Builds the recorder: `python recorder/build.py [FOLDER]`. CC and CFLAGS are honoured."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
IN_PLACE = SOURCE.parent / "src" / "gputap" / "attach"

FLAGS = [
    *("-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-U_FORTIFY_SOURCE"),
    *("-Wall", "-Wextra", "-Wshadow", "-Wconversion"),
    # Bound at load and never unloaded: no job thread ever enters the loader on our account.
    "-Wl,-z,now,-z,relro,-z,nodelete,-z,noexecstack,--no-undefined",
]
# Before glibc 2.34 these were libraries of their own, and the job's glibc may be that old.
LIBRARIES = ["-Wl,--no-as-needed", "-l:libpthread.so.0", "-l:libdl.so.2"]


def build(folder: Path) -> list[Path]:
    """Compiles the recorder and the preload library into `folder`."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    try:
        target = subprocess.check_output([*compiler, "-dumpmachine"], text=True)
    except FileNotFoundError:
        sys.exit(f"Building gputap needs a C compiler, and {compiler[0]} was not found. Install gcc, or set CC.")
    preload = [SOURCE / "preload.c"]
    recorder = sorted({*SOURCE.glob("*.c"), *SOURCE.glob(f"*_{target.split('-')[0]}.S")} - {*preload})
    built = []
    for name, sources in ("libgputap_recorder.so", recorder), ("libgputap_preload.so", preload):
        library = folder / name
        flags = [*FLAGS, *shlex.split(os.environ.get("CFLAGS", ""))]
        # The linker unlinks first, so a running job that has the old file mapped keeps it.
        subprocess.run([*compiler, *flags, *map(str, sources), *LIBRARIES, "-o", str(library)], check=True)
        built.append(library)
    return built


if __name__ == "__main__":
    build(Path(sys.argv[1]) if len(sys.argv) > 1 else IN_PLACE)
