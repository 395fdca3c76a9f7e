"""`gputap` that kills itself just before its Nth act on the job: `python -m tests.support.dying N ARGUMENTS...`."""

import os
import signal
import sys

from gputap.attach import ptrace
from gputap.attach.inject import attach_from_here
from gputap.jobs.evidence import examine
from gputap.jobs.process import Process


def die_at(act):
    left = [act]

    def counted(function, counts=lambda *_: True):
        def wrapper(*arguments):
            left[0] -= counts(*arguments)
            if left[0] < 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments)

        return wrapper

    # Of the many words of the loader's code, only a few count; and reading registers changes nothing.
    ptrace.Thread._request = counted(
        ptrace.Thread._request,
        lambda _, request, address=0, data=0: (
            request != ptrace.GETREGS and (request != ptrace.POKETEXT or address % 512 == 0)
        ),
    )
    ptrace.Thread.wait = counted(ptrace.Thread.wait)
    os.pwrite = counted(os.pwrite)


def attach_to(pid):
    os.close(attach_from_here(examine(Process.find(pid))).descriptor)


def attach_and_die(pid, act):
    """Whether the attach got to its end before that act. Forks, since starting Python each time is slow."""
    if not (child := os.fork()):
        try:
            die_at(act)
            attach_to(pid)
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status == 0


if __name__ == "__main__":
    from gputap.cli import main

    die_at(int(sys.argv.pop(1)))
    main()
