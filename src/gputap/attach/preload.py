"""Starts a command so that its processes carry the sleeping recorder."""

import os
import re
import signal
from typing import NoReturn

from gputap.attach.libraries import preload_library
from gputap.errors import GputapError
from gputap.jobs.process import Process


def exec_with_recorder(command: list[str]) -> NoReturn:
    """Becomes the command, so there is no process in between to pass anything on. Raises OSError if it cannot."""
    library = str(preload_library())
    if re.search(r"[\s:$]", library):
        raise GputapError(f"LD_PRELOAD cannot name {library}. Install gputap under a path with no space, colon or $.")
    # As we were given it: Python adds LC_CTYPE to its own in the C locale.
    environment = Process.current().initial_environment()
    preloaded = environment.get("LD_PRELOAD", "")
    if library not in re.split(r"[\s:]", preloaded):
        environment["LD_PRELOAD"] = f"{preloaded}:{library}" if preloaded else library
    # Python ignores these two, and an ignored signal would stay so in the command.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, {name: value for name, value in environment.items() if name})
