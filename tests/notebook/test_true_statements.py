"""A report says only what was observed, also of a run that was stopped."""

import re

import pytest
from support.cells import GRAPH_LEAK, HEALTHY, LEAK, MB, TORCH_SETUP, holder, verdict
from support.kernel import profiled

HELD = "(lambda memory: memory.rss - getattr(memory, 'shared', 0))(__import__('psutil').Process().memory_info())"
UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}


def limit_above(kernel, megabytes):
    return f"--limit {kernel.value(HELD) // MB + megabytes}MB"


def test_shorter_run_of_an_unchanged_leak_is_no_fix(kernel):
    for iterations in (1000, 30):
        kernel.profile(f"kept = []\nfor i in range({iterations}):\n    kept.append(np.ones(12000))")
    assert "too short to show" in kernel.value("jupyter_memlens.compare().summary")


def test_unrelated_cell_is_no_fix(kernel):
    kernel.profile(LEAK)
    kernel.profile("for i in range(40):\n    time.sleep(0.001)")
    assert "different loops" in kernel.value("jupyter_memlens.compare().summary")


TRAINS_AND_KEEPS = """
    def evaluate():
        scores = []
        for _ in range(2):
            scores.append(net(x).mean())
        return scores

    kept = []
    for i in range(20):
        opt.zero_grad(); net(x).square().mean().backward(); opt.step()
        kept.append(evaluate())
"""


def test_scan_agrees_with_the_run_before_it(torch_kernel):
    in_run = torch_kernel.profile(TRAINS_AND_KEEPS)["findings"][0]
    in_scan = torch_kernel.scan()["findings"][0]
    assert in_scan["location"] == in_run["location"]
    assert all(in_scan["fix"][key] == in_run["fix"][key] for key in ("file", "line", "old", "new"))
    assert "no_grad" not in in_scan["advice"] + in_run["advice"]


def test_scan_alone_says_nothing_of_backward_passes_that_it_did_not_see(torch_kernel):
    torch_kernel.run(GRAPH_LEAK)
    assert "no_grad" not in torch_kernel.scan()["findings"][0]["advice"]


def test_graphs_in_numbered_variables_are_a_pile(torch_kernel):
    torch_kernel.run("for i in range(200):\n    globals()[f'loss_{i}'] = net(x[:32]).mean()")
    report = torch_kernel.scan()
    assert (report["leak"], holder(report), report["tensors"][0]["count"]) == (True, "globals()[*]", 200)


def test_comprehension_that_meets_the_limit_is_explained(fresh_kernel):
    pytest.importorskip("torch")
    fresh_kernel.run(TORCH_SETUP + "net(x)")
    outcome = fresh_kernel.attempt(
        profiled("res = [net(x).mean() for i in range(1000)]", limit_above(fresh_kernel, 200))
    )
    report = fresh_kernel.report()
    assert (*verdict(report), holder(report)) == (True, "graph", "res[*]")
    assert "backward()" not in outcome.reply["evalue"]
    assert report["findings"][0]["fix"]["new"] == "res = [net(x).mean().detach() for i in range(1000)]"


def test_comprehension_that_is_interrupted_is_explained(torch_kernel):
    cell = "res = [net(x).mean() if i != 60 else print('stop', flush=True) or time.sleep(60) for i in range(1000)]"
    torch_kernel.interrupt_on("stop", profiled(cell), delay=0.2)
    report = torch_kernel.report()
    assert (report["status"], *verdict(report), holder(report)) == ("interrupted", True, "graph", "res[*]")


STOPPED = {
    "dict comprehension": ("blocks = {i: np.ones(187_500) for i in range(1000)}", "blocks[*]"),
    "small lists": ("events = []\nfor n in range(9_000_000):\n    events.append([n, str(n)])", "events[*]"),
}


@pytest.mark.parametrize("name", STOPPED)
def test_limit_is_explained_by_its_holder(fresh_kernel, name):
    cell, expected = STOPPED[name]
    assert fresh_kernel.attempt(profiled(cell, "--limit 350MB")).error == "MemoryLimitExceeded"
    report = fresh_kernel.report()
    assert (*verdict(report), holder(report)[: len(expected)]) == (True, "objects", expected)
    assert report["findings"][0]["kept_bytes"] > 150 * MB


def test_run_stopped_soon_after_a_store_has_not_levelled_off(fresh_kernel):
    cell = "kept = []\nfor i in range(500):\n    if i % 50 == 0:\n        kept.append(np.ones(5_000_000))\n"
    fresh_kernel.attempt(profiled(cell + "    if i == 55:\n        raise KeyboardInterrupt"))
    report = fresh_kernel.report()
    assert report["leak"] is None
    assert "levelled off" not in str(report["findings"]) + report["summary"]


@pytest.mark.parametrize(
    "body",
    [
        "kept.append(np.ones(250_000))",
        "if i >= 20: kept.append(np.ones(250_000))",
        "kept.append(np.ones(i * i * 100))",
        "kept.append(np.ones(250_000 if i < 8 else 40_000))",
        "if i % 15 == 0: kept.append(np.ones(2_000_000))",
    ],
)
def test_rate_and_total_agree(kernel, body):
    report = kernel.profile(f"kept = []\nfor i in range(40):\n    {body}")
    summaries = " ".join(finding["summary"] for finding in report["findings"])
    for rate, unit, total, total_unit in re.findall(r"([\d.]+) (\w+) an iteration, ([\d.]+) (\w+) after 40", summaries):
        assert 40 * float(rate) * UNITS[unit] == pytest.approx(float(total) * UNITS[total_unit], rel=0.3)
    assert summaries


def test_usual_peak_that_was_too_small_to_measure_is_not_given_as_nothing(fresh_kernel):
    report = fresh_kernel.profile("for n in [8] * 20 + [900] + [8] * 19:\n    np.ones(n * 20_000).sum()")
    assert report["cause"] == "input-size"
    assert "needs 0 B" not in report["summary"]


@pytest.mark.linux_probes
def test_after_one_spike_in_a_quick_loop_the_next_ones_are_named_too(fresh_kernel):
    fresh_kernel.run("sizes = [1000] * 200\nsizes[20], sizes[51], sizes[90] = 20_000_000, 25_000_000, 30_000_000")
    report = fresh_kernel.profile("for size in sizes:\n    sum(range(30_000))\n    np.ones(size).sum()")
    assert [outlier["iteration"] for outlier in report["findings"][0]["outliers"]] == [90, 51, 20]


def test_lines_keep_no_more_than_the_run_does(torch_kernel):
    report = torch_kernel.profile(
        "kept = []\nfor i in range(40):\n    loss = net(x).mean()\n    loss.backward()\n    kept.append(loss)"
    )
    kept = sum(line["kept_bytes"] or 0 for line in report["lines"])
    assert report["lines"]
    assert kept < 100_000


@pytest.mark.linux_probes
def test_short_loop_that_fills_freed_memory_is_not_called_unchanged(start_kernel):
    kernel = start_kernel(env={"MALLOC_MMAP_THRESHOLD_": "30000000", "MALLOC_TRIM_THRESHOLD_": "1000000000"})
    kernel.run("freed = [b'x' * (1_000_000 + i) for i in range(100)]\ndel freed")
    report = kernel.profile("kept = []\nfor i in range(3):\n    kept.append(b'x' * (10_000_000 + i))")
    assert "rose by 30 MB" in report["summary"]


def test_fall_is_not_called_flat(fresh_kernel):
    fresh_kernel.run("blocks = [np.ones(1_000_000) for _ in range(35)]")
    report = fresh_kernel.profile(HEALTHY + "    if i == 20:\n        del blocks")
    assert re.match(r"Memory fell by 2\d\d MB", report["summary"])


def test_search_of_the_heap_keeps_nothing_alive(fresh_kernel):
    fresh_kernel.run("import mmap, weakref\nclass Block: ...\nblock, maps = Block(), []\ngc.disable()")
    fresh_kernel.profile(
        "for i in range(40):\n    maps.append(mmap.mmap(-1, 2_000_000))\n    maps[-1].write(bytes(2_000_000))"
    )
    fresh_kernel.run("watched = weakref.ref(block)\ndel block")
    assert fresh_kernel.value("watched() is None")
