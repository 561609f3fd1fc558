"""Fixtures for every test. Being here, it also makes `support` importable from the folders below."""

from contextlib import ExitStack

import pytest
from support.kernel import Kernel


@pytest.fixture(scope="session", autouse=True)
def _journals_in_scratch_folder(tmp_path_factory):
    """No test, and no process that a test starts, touches the journals of the person who runs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEMLENS_JOURNAL_DIR", str(tmp_path_factory.mktemp("journals")))
        yield


@pytest.fixture
def start_kernel():
    """Starts fresh kernels with the extension loaded, and shuts them down when the test ends."""
    with ExitStack() as kernels:

        def start(*arguments, **options):
            kernel = kernels.enter_context(Kernel(*arguments, **options))
            kernel.run("%load_ext jupyter_memlens")
            return kernel

        yield start
