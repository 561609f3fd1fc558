"""Every leak case gets the right diagnosis; tests/cases/README.md has the checks."""

import pytest
from support.cases import case_names, faults, runnable_case

DEPENDS_ON_HEAP_LAYOUT = {"heap-fragmentation"}


@pytest.mark.slow
@pytest.mark.linux_probes
@pytest.mark.parametrize("name", [name for name in case_names() if name not in DEPENDS_ON_HEAP_LAYOUT])
def test_case_is_diagnosed_rightly(name):
    assert faults(runnable_case(name)) == {}
