"""C++ names as people write them, through the C++ runtime's own demangler."""

import ctypes
import functools


@functools.cache
def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libstdc++.so.6")  # pyarrow needs it too


def demangle(name: str) -> str:
    if not name.startswith("_Z"):
        return name
    function = _runtime()["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    result = function(name.encode(), None, None, ctypes.byref(ctypes.c_int()))
    if not result:
        return name
    try:
        return ctypes.string_at(result).decode(errors="replace")
    finally:
        _runtime().free(ctypes.c_void_p(result))
