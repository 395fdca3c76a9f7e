"""Just enough of dynolog's side of the protocol to ask stock PyTorch for an on-demand trace."""

import socket
import struct
import tempfile
import threading
from pathlib import Path

from tests.support.processes import wait_until

HEADER = struct.Struct("<Q32s")
READY_FOR_A_TRACE = 2


class StockKineto:
    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.environment = {"KINETO_USE_DAEMON": "1", "KINETO_IPC_SOCKET_DIR": self._folder.name}
        self._requests, self._known = {}, set()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(f"{self._folder.name}/dynolog")
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            message, sender = self._socket.recvfrom(4096)
            kind = HEADER.unpack_from(message)[1]
            if kind.startswith(b"ctxt"):
                body = struct.pack("<i", 1)
            else:
                wanted, _, _, pid = struct.unpack_from("<iiqi", message, HEADER.size)
                self._known.add(pid)
                body = self._requests.pop(pid, b"") if wanted & READY_FOR_A_TRACE else b""
            self._socket.sendto(HEADER.pack(len(body), kind) + body, sender)

    def wait_for(self, pid):
        wait_until(lambda: pid in self._known, "the job polls for requests")

    def trace(self, pid, seconds):
        """With the settings that `dyno gputrace` sends. Returns the file once it is whole."""
        settings = f"ACTIVITIES_LOG_FILE={self._folder.name}/trace.json\nPROFILE_START_TIME=0\n"
        self._requests[pid] = f"{settings}ACTIVITIES_DURATION_MSECS={int(seconds * 1000)}\n".encode()
        path = Path(self._folder.name, f"trace_{pid}.json")
        wait_until(path.exists, "Kineto has written its trace")
        return path
