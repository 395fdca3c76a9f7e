"""GPU jobs without torch: `other_frameworks.py jax|cupy`."""

import sys

from talk import introduce, obey


class Commands:
    def ping(self):
        return "pong"

    def start_profiler(self, folder):
        sys.modules["jax"].profiler.start_trace(folder, create_perfetto_trace=True)

    def stop_profiler(self):
        sys.modules["jax"].profiler.stop_trace()


def jax_step():
    import jax

    square = jax.numpy.ones((2048, 2048))
    function = jax.jit(lambda x: jax.numpy.tanh(x @ x).sum())
    return lambda: function(square).block_until_ready()


def cupy_step():
    import cupy

    square = cupy.ones((2048, 2048), "f4")
    return lambda: cupy.tanh(square @ square).sum().item()


step = globals()[f"{sys.argv[1]}_step"]()
step()
introduce()
while True:
    obey(Commands())
    step()
