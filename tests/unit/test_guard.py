"""When the guard stops a run, on a scripted meter and machine."""

from types import SimpleNamespace

import pytest

from jupyter_memlens._probes.limits import Limit
from jupyter_memlens._recording import guard as module
from jupyter_memlens._recording.stopper import NextRise

MB = 10**6


@pytest.fixture
def guarded(monkeypatch):
    def make(limit, used=200, total=4000, kills=True):
        meter = SimpleNamespace(used=used * MB)
        probe = SimpleNamespace(machine_bytes=total * MB, close=lambda: None)
        probe.read = lambda: Limit("the machine", total * MB, total * MB - meter.used, kills)
        monkeypatch.setattr(module, "LimitProbe", lambda: probe)
        return module.Guard(meter, limit), meter

    return make


def first_stop(guard, meter, next_rise=0):
    """In MB, as memory grows from where it is."""
    while meter.used < 5000 * MB:
        if guard.must_stop(next_rise * MB):
            return meter.used // MB
        meter.used += MB
    return None


@pytest.mark.parametrize(("limit", "stop"), [("1GB", 969), ("50%", 1961), (None, 3921), ("9GB", 3921), ("off", None)])
def test_it_stops_a_reserve_short_of_the_nearest_limit(guarded, limit, stop):
    assert first_stop(*guarded(limit)) == stop


def test_it_stops_before_a_step_that_would_pass_the_limit(guarded):
    assert first_stop(*guarded("1GB"), next_rise=300) == 669


def test_a_limit_that_does_not_kill_is_left_to_the_system(guarded):
    assert first_stop(*guarded(None, kills=False)) is None


def test_a_run_that_begins_inside_the_reserve_may_use_half_of_what_is_left(guarded):
    assert first_stop(*guarded(None, used=3960)) == 3981


@pytest.mark.parametrize(("limit", "again"), [("1GB", 1939), (None, 3961)])
def test_after_a_stop_it_acts_again_only_if_memory_goes_on_growing(guarded, limit, again):
    guard, meter = guarded(limit)
    first_stop(guard, meter)
    guard.trip()
    assert not guard.must_stop(next_rise=300 * MB)
    assert first_stop(guard, meter) == again


def test_a_limit_below_what_is_held_is_refused_with_both_figures(guarded):
    with pytest.raises(ValueError, match="100 MB is below the 200 MB"):
        guarded("100MB")


@pytest.mark.parametrize(
    ("stretches", "next_peak"),
    [
        ([(100, 150, 110), (110, 160, 120), (120, 170, 130)], 180),
        ([(100, 200, 200), (200, 300, 300), (300, 400, 400)], 500),
        ([(300, 440, 300), (300, 440, 300), (300, 440, 404)], 440),
        ([(100, 110, 100), (100, 110, 100), (100, 900, 100)], 110),
        ([(100, 100, 100), (100, 100, 100), (100, 500, 500)], 500),
    ],
    ids=["leak with temporaries", "pure leak", "malloc kept its memory this time", "one spike", "one large step"],
)
def test_the_next_peak_is_foreseen_from_the_last_few(stretches, next_peak):
    foreseen = NextRise()
    rises = [foreseen.after(*stretch) for stretch in stretches]
    assert stretches[-1][2] + rises[-1] == next_peak
