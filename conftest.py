"""Honours the markers that pyproject.toml registers."""

import pytest

from jupyter_memlens._probes.procfs import linux_readers


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux_probes") and not linux_readers():
        pytest.skip("needs the Linux readers")
