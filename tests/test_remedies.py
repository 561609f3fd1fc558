"""Every remedy of `_libraries` is given in some leak case, and following it there ends the growth."""

import gzip

import pytest
from support.cases import LEFT_AFTER_FIX, Case, case_names, recording_path, runnable_case

from jupyter_memlens._diagnose.verdict import diagnose
from jupyter_memlens._libraries.registry import LIBRARIES
from jupyter_memlens._report.storage.recordings import recording_from_json

REMEDIES = [
    pytest.param(remedy.advice, id=f"{library.name} {number}")
    for library in LIBRARIES
    for number, remedy in enumerate(library.remedies, 1)
]
RECOMPILING = [name for name in case_names() if Case.named(name).expect["cause"] == "recompilation"]


@pytest.fixture(scope="module")
def cases_by_advice():
    """Those whose `[fix]` is written from the advice, which is what their `says` marks."""
    cases = {}
    for name in case_names():
        case = Case.named(name)
        if case.fix and "says" in case.expect:
            recording = recording_from_json(gzip.decompress(recording_path(name).read_bytes()).decode())
            cases[diagnose(recording).findings[0].advice] = name
    return cases


@pytest.mark.parametrize("advice", REMEDIES)
def test_a_case_follows_the_remedy(cases_by_advice, advice):
    assert advice in cases_by_advice


def assert_growth_is_gone(name):
    case = runnable_case(name)
    assert case.edited(case.fix).late_growth() < LEFT_AFTER_FIX * case.late_growth()


@pytest.mark.long
@pytest.mark.linux_probes
@pytest.mark.parametrize("advice", REMEDIES)
def test_following_the_remedy_ends_the_growth(cases_by_advice, advice):
    assert_growth_is_gone(cases_by_advice[advice])


@pytest.mark.long
@pytest.mark.linux_probes
@pytest.mark.parametrize("name", RECOMPILING)
def test_following_the_advice_ends_the_recompiling(name):
    assert_growth_is_gone(name)
