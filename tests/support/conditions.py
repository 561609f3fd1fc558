"""Conditions under which a verdict has to come out the same."""

import contextlib
import subprocess
import sys
import threading

# What hours of work leave in a kernel: a deep graph, large and small holes in the heap, garbage, and a traceback.
EARLIER_WORK = """
    import importlib.util as _util
    if _util.find_spec("torch"):
        import torch as _torch
        old_weight, old_total = _torch.ones(16, requires_grad=True), 0
        for _ in range(600):
            old_loss = (old_weight * 2).tanh().sum()
            old_loss.backward()
            old_total += old_loss
    len(b"x" * 30_000_000)
    old_blocks = [b"x" * (1_300_000 + i if i % 2 else 70_000 + i) for i in range(200)]
    old_rows = [b"z" * (600 + i % 400) for i in range(400_000)]
    del old_blocks[1::2], old_rows[::2]

    def old_failure(data):
        data.append(data)
        raise ValueError

    old_failure([bytearray(20_000_000)])
"""


def scaled_clocks(factor):
    """Code after which every clock that jupyter_memlens reads runs that many times as fast."""
    return f"""
        import sys as _sys, time as _time
        import jupyter_memlens._frontends.notebook.extension

        def _scaled(clock):
            return lambda: {factor} * clock()

        for _name, _module in list(_sys.modules.items()):
            for _clock in ("perf_counter", "process_time", "thread_time", "monotonic"):
                if _name.startswith("jupyter_memlens") and hasattr(_module, _clock):
                    setattr(_module, _clock, _scaled(getattr(_time, _clock)))
        del _module
    """


@contextlib.contextmanager
def busy_process():
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def busy_thread(action):
    """Another thread repeats the action, and takes turns with this one as often as the interpreter allows."""
    is_over = threading.Event()

    def repeat():
        while not is_over.is_set():
            action()

    thread = threading.Thread(target=repeat)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        sys.setswitchinterval(interval)
