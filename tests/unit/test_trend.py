import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_memlens._diagnose.growth import pace_of
from jupyter_memlens._diagnose.trend import find_trend
from jupyter_memlens._recording import thresholds

seeded = settings(derandomize=True, max_examples=150, deadline=None)


def trend_of(level, length=100):
    return find_trend(range(length), [level(x) for x in range(length)])


@pytest.mark.parametrize(
    ("level", "rate"),
    [
        pytest.param(lambda x: 2 * x, 2, id="steady"),
        pytest.param(lambda x: 50 * (x // 20), 2, id="every twentieth"),
        pytest.param(lambda x: 2000 * min(x, 4) + x, 1, id="after a large warm-up"),
        pytest.param(lambda x: 10 * (x % 10) + 2 * x, 2, id="under a sawtooth"),
        pytest.param(lambda x: 3 * x + (900 if x < 5 else 0), 3, id="after an earlier run's results are freed"),
    ],
)
def test_growth_is_found_with_its_rate(level, rate):
    assert trend_of(level).rate == pytest.approx(rate, rel=0.25)


@pytest.mark.parametrize(
    "level",
    [
        pytest.param(lambda x: 7, id="flat"),
        pytest.param(lambda x: min(x, 80), id="fills late"),
        pytest.param(lambda x: x % 40, id="sawtooth"),
        pytest.param(lambda x: x % 52, id="two teeth"),
        pytest.param(lambda x: 100 * (x > 90), id="one late step"),
        pytest.param(lambda x: -x, id="falls"),
    ],
)
def test_what_only_looks_like_growth_is_not(level):
    assert not trend_of(level).is_growing


@pytest.mark.parametrize("step_at", [20, 50, 75, 90])
def test_one_step_is_no_part_of_the_drift_around_it(step_at):
    trend = trend_of(lambda x: 0.07 * x + 38 * (x >= step_at))
    assert trend.grown <= 7
    assert trend.levels_off_at >= step_at


def test_a_plateau_says_where_it_begins():
    assert trend_of(lambda x: min(x, 60)).levels_off_at == pytest.approx(60, abs=2)


def test_accelerating_growth_has_its_latest_rate():
    trend = trend_of(lambda x: x * x)
    assert trend.accelerates
    assert trend.rate > 1.4 * 99


@seeded
@given(st.integers(0, 10**6), st.integers(30, 400))
def test_noise_never_amounts_to_more_than_its_own_swing(seed, length):
    noise = random.Random(seed)
    assert trend_of(lambda _: noise.uniform(0, 100), length).grown <= 100


@seeded
@given(st.integers(0, 10**6), st.integers(30, 400))
def test_a_leak_shows_through_noise(seed, length):
    noise = random.Random(seed)
    assert trend_of(lambda x: 1000 * x / length + noise.uniform(0, 100), length).grown == pytest.approx(1000, rel=0.35)


@pytest.mark.parametrize("middle", range(20, 40))
def test_a_holder_that_is_emptied_now_and_then_has_slowed_wherever_a_look_falls(middle):
    sizes = [(count, 10 * (count % 20)) for count in (2, 5, 17, middle, 55)]
    assert pace_of(sizes, rate=130 / 53, top_rate=10) < thresholds.SLOWED_PACE


@pytest.mark.parametrize("seed", range(50))
def test_readings_that_are_repeated_at_one_place_change_nothing(seed):
    chance = random.Random(seed)
    points = [(x, x * 10**6 + chance.randrange(10**6)) for x in range(chance.randint(2, 6))]
    repeated = [point for point in points for _ in range(chance.randint(1, 4))]
    assert find_trend(*zip(*repeated, strict=True)) == find_trend(*zip(*points, strict=True))
