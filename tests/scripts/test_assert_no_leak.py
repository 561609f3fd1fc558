"""`assert_no_leak`, called as a user's own test would call it."""

import asyncio
import collections
import ctypes

import numpy as np
import pytest

from jupyter_memlens.testing import assert_no_leak


def test_healthy_step_passes_and_gives_the_report():
    calls = []
    report = assert_no_leak(lambda: calls.append(np.ones(250_000).sum()))
    assert (report.leak, report.iterations, len(calls)) == (False, 40, 40)


def test_number_of_iterations_can_be_chosen():
    assert assert_no_leak(lambda: None, iterations=15).iterations == 15


def test_leak_fails_with_the_diagnosis():
    cache = []

    def step():
        cache.append(np.ones(250_000))

    with pytest.raises(AssertionError) as failure:
        assert_no_leak(step)
    assert "LEAK" in str(failure.value)
    assert "cache.append(np.ones(250_000))" in str(failure.value)


def test_small_pile_of_graphs_fails_with_the_fix():
    torch = pytest.importorskip("torch")
    weight, losses = torch.ones(8, requires_grad=True), []

    def step():
        loss = weight.square().sum()
        loss.backward()
        losses.append(loss)

    with pytest.raises(AssertionError, match=r"losses\.append\(loss\.detach\(\)\)"):
        assert_no_leak(step)


def test_too_few_iterations_never_pass():
    with pytest.raises((AssertionError, ValueError), match="iterations"):
        assert_no_leak(lambda: None, iterations=3)


def test_error_in_the_step_propagates():
    with pytest.raises(ZeroDivisionError):
        assert_no_leak(lambda: 1 / 0)


@pytest.mark.parametrize("size", [4000, 400_000, 2_000_000])
def test_growth_fails_above_the_allowance_and_passes_below_it(size):
    kept = []

    def step():
        kept.append(bytearray(size))

    with pytest.raises(AssertionError, match=r"LEAK(.|\n)*kept"):
        assert_no_leak(step)
    assert assert_no_leak(step, allow=f"{2 * size} B").iterations == 40


@pytest.mark.linux_probes
def test_small_leak_that_no_object_holds_fails():
    with pytest.raises(AssertionError, match=r"Each call keeps \d\d kB, and 1\.0 kB is allowed"):
        assert_no_leak(lambda: ctypes.CDLL(None).malloc(50_000))


def test_a_bounded_container_may_fill_up():
    recent = collections.deque(maxlen=100)
    assert assert_no_leak(lambda: recent.append(bytearray(20_000))).leak is False


def test_cycles_and_warm_up_pass():
    tables = {}

    def step():
        cycle = [bytearray(50_000)]
        cycle.append(cycle)
        tables[min(len(tables), 5)] = bytearray(300_000)

    assert assert_no_leak(step).leak is False


def test_async_step_is_run_on_one_event_loop():
    loops, kept = set(), []

    async def step(size=0):
        await asyncio.sleep(0)
        loops.add(asyncio.get_running_loop())
        kept.append(b"x" * size)

    assert_no_leak(step)
    assert (len(loops), len(kept)) == (1, 40)
    with pytest.raises(AssertionError, match=r"stored at(.|\n)*kept\.append"):
        assert_no_leak(lambda: step(2_000_000))


def test_async_step_works_in_a_notebook(start_kernel):
    kernel = start_kernel()
    kernel.run("""
        import asyncio
        from jupyter_memlens.testing import assert_no_leak
        calls = []

        async def step():
            calls.append(await asyncio.sleep(0.001))

        assert_no_leak(step)
        await step()
    """)
    assert kernel.value("len(calls)") == 41


def test_step_that_is_a_generator_is_refused():
    with pytest.raises(TypeError, match="generator"):
        assert_no_leak(lambda: (yield))


@pytest.mark.parametrize("allow", [1000, "1000", "5%", "0kB", "much"])
def test_allowance_that_is_no_size_is_refused(allow):
    with pytest.raises(ValueError, match="such as"):
        assert_no_leak(lambda: None, allow=allow)
