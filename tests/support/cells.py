"""Cells that many tests run, and the questions that they ask of a report."""

from __future__ import annotations

from support.kernel import Json, source

MB = 1_000_000

# Both need only `np`. The leak keeps 80 MB, stored on line 4 of the profiled cell.
LEAK = source("""
    kept = []
    for i in range(40):
        kept.append(np.ones(250_000))
""")
HEALTHY = source("""
    total = 0.0
    for i in range(40):
        total += np.ones(250_000).sum()
""")

TORCH_SETUP = source("""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(16, 1024), nn.Tanh(), nn.Linear(1024, 1))
    opt = torch.optim.SGD(net.parameters(), lr=0.001)
    x = torch.randn(256, 16)
""")
GRAPH_BYTES = 256 * 1024 * 4  # what one `net(x)` saves for its backward pass
GRAPH_LEAK = source("""
    scores = []
    for i in range(40):
        scores.append(net(x).mean())
""")


def verdict(report: Json) -> tuple[bool | None, str]:
    return report["leak"], report["cause"]


def holder(report: Json) -> str:
    """The first finding's holder; empty where there is none."""
    return (report["findings"][0]["holder"] or "") if report["findings"] else ""


def storing_line(report: Json) -> str:
    return report["findings"][0]["location"]["source"].strip()
