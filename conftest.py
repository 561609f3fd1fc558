"""Adds the options --all-cases and --update-snapshots, and honours the markers that pyproject.toml registers."""

import pytest

from jupyter_memlens._platform.probes.procfs import linux_readers


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="run every leak case, not only the core and edit cases")
    parser.addoption("--update-snapshots", action="store_true", help="rewrite the texts in tests/snapshots")


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux_probes") and not linux_readers():
        pytest.skip("needs the Linux readers")
