"""How the test jobs talk to the tests: JSON lines. Runs on every Python that a job may have."""

import json
import os
import select


def say(**what):
    data = json.dumps(what).encode() + b"\n"
    while data:
        data = data[os.write(1, data) :]


def introduce(**what):
    say(pid=os.getpid(), **what)


def obey(commands, wait=False):
    """Runs a command if one has come. `commands` has a method for each."""
    if not wait and not select.select([0], [], [], 0)[0]:
        return
    line = b""
    while not line.endswith(b"\n"):
        byte = os.read(0, 1)
        if not byte:
            os._exit(0)  # the test has gone
        line += byte
    name, *arguments = json.loads(line)
    say(answer=getattr(commands, name)(*arguments))
