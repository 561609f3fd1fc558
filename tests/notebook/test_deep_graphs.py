"""Walking a long chain of autograd nodes can crash the process when the chain is later freed. Ours does not."""

import pytest
from support.cells import holder

SMALL_STACK = """
import resource, threading
resource.setrlimit(resource.RLIMIT_STACK, (512 * 1024, resource.getrlimit(resource.RLIMIT_STACK)[1]))
threading.stack_size(512 * 1024);
"""
SMALL_STACK_MARK = pytest.mark.linux_probes  # elsewhere the limit does not apply to a running process


@pytest.mark.parametrize(
    ("nodes", "conditions"),
    [
        pytest.param(1_000_000, "", id="a million nodes", marks=pytest.mark.long),
        pytest.param(100_000, SMALL_STACK, id="small stack", marks=SMALL_STACK_MARK),
    ],
)
def test_chain_is_profiled_scanned_and_deleted(start_kernel, nodes, conditions):
    pytest.importorskip("torch")
    kernel = start_kernel()
    kernel.run("import torch\nloss = torch.ones((), requires_grad=True)\ntotal = 0")
    kernel.run(conditions)
    report = kernel.profile(f"for i in range({nodes}):\n    total = total + loss")
    assert (report["iterations"], report["cause"], holder(report)) == (nodes, "graph", "total")

    # The danger adds up over walks that each start from a new end of the chain.
    for _ in range(4):
        kernel.run("for i in range(1500):\n    total = total + loss")
        [group] = kernel.scan()["tensors"]
        assert group["holder"] == "total"
    kernel.run("del total")
    assert kernel.scan()["tensors"] == []
