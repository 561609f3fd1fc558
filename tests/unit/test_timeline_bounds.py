from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_memlens._record.metering.timeline import MOST_ROWS, BoundedTimeline
from jupyter_memlens._recording.readings import Reading, Row


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(3, 5000), st.data())
def test_it_stays_bounded_and_keeps_its_ends_and_its_spike(length, data):
    spike = data.draw(st.integers(0, length - 1))
    timeline = BoundedTimeline()
    for x in range(length):
        timeline.add(Row(x, x / 10, Reading(private=x, peak=10**9 if x == spike else x)))
    xs = [row.x for row in timeline.rows]
    assert len(xs) <= MOST_ROWS
    assert xs == sorted(set(xs))
    assert (xs[0], xs[1], xs[-1]) == (0, 1, length - 1)
    (kept,) = (row.x for row in timeline.rows if row.reading.peak == 10**9)
    assert 0 <= kept - spike <= length / 100
