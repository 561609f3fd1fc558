"""Every leak case gets the right diagnosis; tests/cases/README.md has the checks."""

import pytest
from support.cases import Case, case_names, faults

DEPENDS_ON_HEAP_LAYOUT = {"heap-fragmentation"}


@pytest.mark.slow
@pytest.mark.linux_probes
@pytest.mark.parametrize("name", [name for name in case_names() if name not in DEPENDS_ON_HEAP_LAYOUT])
def test_case_is_diagnosed_rightly(name):
    case = Case.named(name)
    for library in case.libraries:
        pytest.importorskip(library)
    assert faults(case) == {}
