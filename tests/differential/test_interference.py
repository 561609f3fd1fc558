"""Threads, signals and `__len__`: the ways in which watching could reach into code that it does not run."""

import signal

import pytest
from support.corpus import SETUP
from support.differential import FOR_LEAKS, assert_same, beside_a_leak
from support.kernel import profiled, source


@pytest.fixture
def leaking(start_kernel):
    kernel = start_kernel()
    kernel.run(SETUP)
    kernel.run(FOR_LEAKS)
    return kernel


def test_thread_that_builds_tuples_survives_a_search_of_the_heap(leaking):
    leaking.run("""
        failures, is_over = [], False

        def slow(n):
            time.sleep(0.0002)
            return [n]

        def build():
            try:
                while not is_over:
                    tuple(map(slow, (n for n in range(40))))
            except BaseException as error:
                failures.append(repr(error))

        thread = threading.Thread(target=build)
        thread.start()
    """)
    report = leaking.profile(beside_a_leak("time.sleep(0.005)"))
    leaking.run("is_over = True\nthread.join()")
    assert report["leak"] is True
    assert leaking.value("failures") == []


RAISES_IN_OUR_CODE = """
    raised = []

    def on_alarm(number, frame):
        while frame and "jupyter_memlens" not in frame.f_code.co_filename:
            frame = frame.f_back
        if frame and is_armed and not raised:
            raised.append(True)
            raise {error}("time is up")

    def work():
        for i in range(60):
            globals()["is_armed"] = i >= {start}
            leak_some()
        globals()["is_armed"] = False

    is_armed = False
    signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003);
"""


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("error", ["TimeoutError", "RuntimeError"])
def test_error_from_a_signal_handler_reaches_the_users_code(leaking, error):
    for start in (1, 4, 6, 8, 10, 12):  # a reading, a glance, a search and a trace
        leaking.run(RAISES_IN_OUR_CODE.format(error=error, start=start))
        outcome = leaking.attempt(profiled(f"try:\n    work()\nexcept {error}:\n    raised.append('caught')"))
        leaking.run("signal.setitimer(signal.ITIMER_REAL, 0)\nleak_kept.clear()\nleak_maps.clear()")
        assert outcome.error is None
        assert leaking.value("raised") == [True, "caught"]
        assert leaking.value("signal.getsignal(signal.SIGALRM) is on_alarm")


LOADER = """
    import torch
    from torch.utils.data import DataLoader

    class Batches:
        def __iter__(self):
            return ([i] for i in range(20))
        def __len__(self):
            return 20 + int(torch.rand(1) > 2)

    torch.manual_seed(0)
    loader = DataLoader(range(20), batch_sampler=Batches())

    def epoch():
        for batch in enumerate(loader):
            log.append(torch.rand(1).item())

    for batch in loader:
        log.append(torch.rand(1).item())
    epoch()
"""


def test_length_of_a_loader_does_not_shift_the_random_stream(kernels):
    pytest.importorskip("torch")
    assert_same(kernels, source(LOADER))
