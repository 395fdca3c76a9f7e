"""Attaches on behalf of a process's parent: `python -m gputap.attach PID START_TIME`."""

import sys

from gputap.attach.inject import attach_from_here
from gputap.attach.obstacles import EXITED
from gputap.errors import GputapError
from gputap.jobs.evidence import examine
from gputap.jobs.process import Process

try:
    if (evidence := examine(Process(pid=int(sys.argv[1]), parent=0, started=int(sys.argv[2])))) is None:
        sys.exit(EXITED)
    attach_from_here(evidence)
except GputapError as error:
    sys.exit(str(error))
