"""When the guard stops a run, on a scripted meter and machine."""

import random
from types import SimpleNamespace

import pytest

from jupyter_memlens._platform.probes.limits import Limit
from jupyter_memlens._record import guard as module
from jupyter_memlens._record.stopper import NextRise

MB = 10**6


@pytest.fixture
def guarded(monkeypatch):
    def make(limit, used=200, total=4000, kills=True):
        meter = SimpleNamespace(used=used * MB, others=0)
        probe = SimpleNamespace(machine_bytes=total * MB)
        probe.read = lambda: Limit("the machine", total * MB, total * MB - meter.used - meter.others, kills)
        monkeypatch.setattr(module, "LimitProbe", lambda: probe)
        monkeypatch.setattr(module, "_REREAD_SECONDS", -1)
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


@pytest.mark.parametrize("limit", ["1GB", None])
def test_after_a_stop_it_cuts_clean_up_only_near_the_real_limit_and_says_so(guarded, limit):
    guard, meter = guarded(limit)
    first_stop(guard, meter)
    assert "clean-up" not in str(guard.trip())
    assert not guard.must_stop(next_rise=300 * MB)
    assert first_stop(guard, meter) == 3961
    assert "cut clean-up short" in str(guard.trip())
    assert "cut clean-up short" in guard.notes()[-1]


def test_a_run_has_ignored_its_stop_once_it_holds_twice_as_much(guarded):
    guard, meter = guarded("1GB")
    stopped_at = first_stop(guard, meter)
    guard.trip()
    meter.used = 2 * stopped_at * MB
    assert not guard.has_ignored_stop()
    meter.used += MB
    assert guard.has_ignored_stop()


def test_a_run_that_stays_within_its_own_range_is_never_stopped_whatever_others_take(guarded):
    chance = random.Random(0)
    for _ in range(50):
        guard, meter = guarded(None)
        swing = chance.choice([0, 5, 500]) * MB
        meter.used += swing
        assert not guard.must_stop()
        for _ in range(100):
            meter.used = 200 * MB + chance.choice([0, swing])
            meter.others = chance.choice([0, 3000 * MB, 4000 * MB - meter.used - chance.randrange(100 * MB)])
            assert not guard.must_stop(next_rise=200 * MB + swing - meter.used)


def test_where_others_have_the_memory_that_is_said_and_own_growth_is_still_stopped(guarded):
    guard, meter = guarded(None)
    meter.others = 3740 * MB
    assert not guard.must_stop()
    assert "Only 60 MB of 4.0 GB was left on this machine, while this run held 200 MB" in guard.notes()[0]
    assert 220 < first_stop(guard, meter) < 260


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
