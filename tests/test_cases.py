"""Every leak case gets the right diagnosis; tests/cases/README.md has the checks."""

import pytest
from support.cases import case_names, faults, runnable_case

DEPENDS_ON_HEAP_LAYOUT = {"heap-fragmentation"}
EVERY_TIME = ("core-", "edit-")


def pytest_generate_tests(metafunc):
    wanted = "" if metafunc.config.getoption("all_cases") else EVERY_TIME
    names = [name for name in case_names() if name.startswith(wanted) and name not in DEPENDS_ON_HEAP_LAYOUT]
    metafunc.parametrize("name", names)


@pytest.mark.linux_probes
def test_case_is_diagnosed_rightly(name):
    assert faults(runnable_case(name)) == {}
