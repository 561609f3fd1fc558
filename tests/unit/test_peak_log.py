import pytest

from jupyter_memlens._record.metering.peak_log import PeakLog
from jupyter_memlens._recording.run import Peak


def logged(megabytes):
    log = PeakLog()
    for iteration, size in enumerate(each * 10**6 for each in megabytes):
        if log.wants(size, is_minor=False):
            log.add(Peak(iteration, size, False, "cpu", {}, frozenset(), None, ()))
    return log


@pytest.mark.parametrize(
    ("megabytes", "has_spikes"),
    [
        pytest.param([24] * 8 + [0, 0, 0, 22] * 10, False, id="the same peak, missed by most samples"),
        pytest.param([24] * 8 + [0, 0, 0, 22] * 5 + [90], True, id="a far higher one among those"),
        pytest.param([300] + [5] * 20 + [90], True, id="a spike that is lower than the warm-up"),
    ],
)
def test_a_spike_is_a_peak_far_above_those_that_were_sampled_well(megabytes, has_spikes):
    assert logged(megabytes).has_spikes == has_spikes
