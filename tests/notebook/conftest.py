"""Kernels that tests share, since starting one and importing torch costs more than most tests do."""

import pytest
from support.cells import TORCH_SETUP
from support.kernel import Kernel

CLEAN_SLATE = """
    %reset -f
    %load_ext jupyter_memlens
    import gc, sys, time
    import numpy as np
    import jupyter_memlens
    sys.last_type = sys.last_value = sys.last_traceback = sys.last_exc = get_ipython().InteractiveTB.tb = None
    gc.collect();
"""


@pytest.fixture(scope="session")
def shared_kernel():
    """Gives the kernel of that name with an empty namespace, and replaces it if a test has left it unusable."""
    kernels = {}

    def clean(name):
        if name in kernels:
            try:
                kernels[name].run(CLEAN_SLATE, timeout=30)
                return kernels[name]
            except Exception:
                kernels.pop(name).close()
        kernels[name] = Kernel()
        kernels[name].run(CLEAN_SLATE)
        return kernels[name]

    yield clean
    for kernel in kernels.values():
        kernel.close()


@pytest.fixture
def kernel(shared_kernel):
    """Has `np`, and never imports torch."""
    return shared_kernel("numpy")


@pytest.fixture
def torch_kernel(shared_kernel):
    """Has a new `net`, `opt` and `x` as well."""
    pytest.importorskip("torch")
    kernel = shared_kernel("torch")
    kernel.run(TORCH_SETUP)
    return kernel


@pytest.fixture
def fresh_kernel(start_kernel):
    """Like `kernel`, for a test that changes the process or depends on its past."""
    kernel = start_kernel()
    kernel.run(CLEAN_SLATE)
    return kernel
