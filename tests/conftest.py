"""Fixtures for every test. Being here, it also makes `support` importable from the folders below."""

import signal
from contextlib import ExitStack

import pytest
from support.kernel import Kernel

pytest.register_assert_rewrite("support.differential")

# A shell's background job ignores Ctrl+C, and every process that a test interrupts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _test_environment(tmp_path_factory):
    """Our own faults are raised, and no test touches the journals of the person who runs it. Kernels inherit both."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEMLENS_JOURNAL_DIR", str(tmp_path_factory.mktemp("journals")))
        patch.setenv("MEMLENS_STRICT", "1")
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
