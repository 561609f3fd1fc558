"""A cell with no loop is told what it kept, under which names and lines, and where it peaked."""

import pytest
from support.cells import MB

pytestmark = pytest.mark.linux_probes


def kept(report):
    named = [each for each in report["findings"] if each["holder"]]
    return {each["holder"]: (round(each["kept_bytes"] / MB), each["location"]["line"]) for each in named}


def test_names_lines_and_the_peak(kernel):
    kernel.run("old, store = np.ones(5_000_000), {}")
    report = kernel.profile("""
        first = np.ones(5_000_000)
        total = np.ones(40_000_000).sum()
        rows = []
        rows.append(np.ones(3_000_000))
        corner = old[:10]
        store["k"] = np.ones(2_000_000)
        second = first
        del first
    """)
    assert report["leak"] is None
    assert not any(each["leak"] for each in report["findings"])
    assert kept(report) == {"second": (40, 8), "rows": (24, 5), "store": (16, 7)}
    assert max(report["lines"], key=lambda line: line["peak_bytes"])["line"] == 3
    assert "Memory was highest during line 3" in report["summary"]


def test_rebinding_keeps_nothing_more(fresh_kernel):
    """Both values are alive for a moment only, which is sure to be seen where it sets a high-water mark."""
    fresh_kernel.run("data = np.ones(5_000_000)")
    assert "the new `data` replaced an old one" in fresh_kernel.profile("data = np.ones(5_000_000)")["summary"]


def test_freeing_is_told(kernel):
    kernel.run("data = np.ones(10_000_000)")
    assert kernel.profile("del data")["summary"] == "The cell freed 80 MB."


def test_shown_value_is_kept_by_out(kernel):
    assert kept(kernel.profile("np.ones(5_000_000)")) == {"Out": (40, 2)}


def test_graph_behind_a_result_is_counted_without_the_parameters(torch_kernel):
    torch_kernel.run("net(x).mean();")
    report = torch_kernel.profile("loss = net(torch.ones(10_000, 16)).mean()")
    assert report["findings"][0]["kept_bytes"] == pytest.approx(10_000 * 1024 * 4, rel=0.1)
    assert "autograd graph" in report["findings"][0]["evidence"][0]


def test_parameters_are_the_models_and_not_its_optimizers(torch_kernel):
    report = torch_kernel.profile("""
        model = nn.Sequential(nn.Sequential(nn.Linear(2000, 2000)))
        adam = torch.optim.Adam(model.parameters())
    """)
    assert kept(report) == {"model": (16, 2)}


def test_memory_in_a_library_is_given_its_line_and_no_name(kernel):
    report = kernel.profile("import colorsys\ncolorsys.kept = np.ones(5_000_000)")
    kernel.run("del colorsys.kept")
    assert [(each["holder"], each["location"]["line"]) for each in report["findings"]] == [(None, 3)]
