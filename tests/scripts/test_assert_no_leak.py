"""`assert_no_leak`, called as a user's own test would call it."""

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
