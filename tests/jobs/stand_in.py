"""A job on the stand-in CUDA libraries: `stand_in.py FOLDER [rival]`."""

import ctypes
import sys
import threading
import time

from talk import introduce, obey

LAUNCH, GRAPH_LAUNCH, NOISE = 1, 2, 3


class Commands:
    calls = (LAUNCH, NOISE)

    def make_calls(self, *calls):
        self.calls = calls

    def read(self, name, library="libcupti.so.13"):
        return ctypes.c_int.in_dll(ctypes.CDLL(library), name).value

    def write(self, name, value):
        ctypes.c_int.in_dll(ctypes.CDLL("libcupti.so.13"), name).value = value

    def rival(self, function):
        return getattr(rival, function)()

    def subscribe_by_name(self):
        return ctypes.CDLL("libcupti.so.13").cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), driver.cuInit, None)

    def exit(self, status):
        sys.exit(status)


def handle_events():
    ctypes.CDLL(None).prctl(15, b"cuda-EvtHandlr")
    named.set()
    threading.Event().wait()


driver = ctypes.CDLL(f"{sys.argv[1]}/libcuda.so.1")
driver.cuInit(0)
rival = ctypes.CDLL(f"{sys.argv[1]}/librival.so") if sys.argv[2:] else None
named, commands = threading.Event(), Commands()
threading.Thread(target=handle_events, daemon=True).start()
named.wait()
introduce()
while True:
    obey(commands)
    for call in commands.calls:
        driver.stand_in_call(call)
    time.sleep(0.001)
