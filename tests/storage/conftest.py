import pytest

from jupyter_memlens._report.model import Finding, Fix, Hop, Line, Location, Outlier, ReportData, Timeline


@pytest.fixture
def report():
    finding = Finding(
        "graph",
        True,
        "autograd graphs are kept",
        kept_bytes=172_000_000,
        bytes_per_iteration=4.3e6,
        holder="größen['</script>'][*]",
        location=Location("In[3]", 5, "log.append(loss)"),
        fix=Fix("In[3]", 5, "log.append(loss)", "log.append(loss.item())"),
        path=[Hop("log", "list", 1, 172_000_000)],
        outliers=[Outlier(23, 9_000_000, exact=True, value=40.0)],
        points=[[40.0, 9e6]],
    )
    return ReportData(
        leak=True,
        cause="graph",
        iterations=40,
        findings=[finding],
        lines=[Line("In[3]", 5, "log.append(loss)", kept_bytes=4_300_000)],
        timeline=Timeline("iteration", [0, 40], [0.0, 1.5], {"private": [1, 5], "peak": [2, 6]}, [[0, 1], [40, 5]]),
    )
