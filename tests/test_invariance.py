"""A case gets the same verdict, cause, holder and line in any kernel, at any speed and under any load."""

import contextlib

import pytest
from support.cases import report_faults, runnable_case
from support.conditions import EARLIER_WORK, busy_process, scaled_clocks

pytestmark = pytest.mark.linux_probes

# Code to run first, and what to run beside.
CONDITIONS = {
    "used kernel": (EARLIER_WORK, contextlib.nullcontext),
    "clocks at 20 times their speed": (scaled_clocks(20), contextlib.nullcontext),
    "clocks at a twentieth": (scaled_clocks(1 / 20), contextlib.nullcontext),
    "beside a busy process": ("", busy_process),
}
EVERY_TIME = ["own-native-handle-not-closed", "own-second-loop-leaks"]
LONG = """
    average-meter-inside-fit backward-create-graph-cycle core-lmdb-cursor core-native-solver cycles-hold-arrays
    evaluation-piles-up-each-epoch hook-registered-every-iteration own-flush-every-forty own-library-module-global
    reinforce-episode-sawtooth replay-buffer-fills running-loss-after-backward script-with-while-true
"""


def answer(report):
    top = report["findings"][0]
    return report["leak"], report["cause"], top["holder"], top["location"] and top["location"]["source"]


@pytest.mark.parametrize("name", [*EVERY_TIME, *(pytest.param(name, marks=pytest.mark.long) for name in LONG.split())])
def test_the_answer_is_that_of_a_fresh_kernel(name):
    case = runnable_case(name)
    fresh, _ = case.profile()
    assert report_faults(fresh, case.expect) == {}
    answers = {}
    for condition, (before, beside) in CONDITIONS.items():
        with beside():
            answers[condition] = answer(case.profile(before=before)[0])
    assert answers == dict.fromkeys(CONDITIONS, answer(fresh))
