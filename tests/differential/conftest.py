import pytest
from support.kernel import Kernel


@pytest.fixture(scope="module")
def kernels():
    """A plain one, and one with the extension."""
    with Kernel() as plain, Kernel() as profiling:
        profiling.run("%load_ext jupyter_memlens")
        yield plain, profiling
