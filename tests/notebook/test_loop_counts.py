"""The magic finds the loop to follow, and counts its iterations exactly."""

import pytest
from support.cells import LEAK, holder, verdict
from support.kernel import write_files

TICKS = "async def ticks(n):\n    for i in range(n):\n        yield i"
LOOPS = {
    "for": ("for i in range(37):\n    pass", 37),
    "for over a generator": ("for i in (n for n in range(100) if n % 2):\n    pass", 50),
    "fast for": ("for i in range(1_000_003):\n    pass", 1_000_003),
    "fast for with break": ("for i in range(10**9):\n    if i == 765_432:\n        break", 765_433),
    "continue": ("for i in range(37):\n    if i % 2:\n        continue", 37),
    "while": ("n = 0\nwhile n < 37:\n    n += 1", 37),
    "fast while": ("n = 0\nwhile n < 500_009:\n    n += 1", 500_009),
    "while True": ("n = 0\nwhile True:\n    n += 1\n    if n == 37:\n        break", 37),
    "async for": ("async for i in ticks(37):\n    pass", 37),
    "list comprehension": ("squares = [i * i for i in range(37)]", 37),
    "filtered comprehension": ("odd = [i for i in range(37) if i % 2]", 37),
    "dict comprehension": ("squares = {i: i * i for i in range(37)}", 37),
    "set comprehension": ("digits = {i % 10 for i in range(37)}", 37),
    "drained map": ("texts = list(map(str, range(37)))", 37),
    "drained generator": ("evens = (i for i in range(74) if i % 2)\nsum(evens)", 37),
    "nested": ("for epoch in range(12):\n    for batch in range(7):\n        pass", 12),
    "comprehension in a loop": ("for epoch in range(12):\n    row = [i for i in range(50)]", 12),
    "in with and try": ("with memoryview(b''):\n  try:\n    for i in range(37):\n      pass\n  finally:\n    pass", 37),
    "empty": ("for i in []:\n    pass", 0),
}
NESTED = "for epoch in range(12):\n    for batch in range(7):\n        pass"
IDLE_LOOP = "for j in range(500):\n    pass\n"
FIT = """
    import numpy as np

    def fit(kept, steps):
        for step in range(steps):
            for part in range(3):
                kept.append(np.ones(80_000))
"""


@pytest.mark.parametrize("name", LOOPS)
def test_iterations_are_exact(kernel, name):
    cell, iterations = LOOPS[name]
    kernel.run(TICKS)
    assert kernel.profile(cell)["iterations"] == iterations


def test_tqdm_is_counted_and_still_counts(kernel):
    pytest.importorskip("tqdm")
    report = kernel.profile("from tqdm import tqdm\nfor i in (bar := tqdm(range(37))):\n    pass")
    assert report["iterations"] == kernel.value("bar.n") == 37


def test_loop_and_its_length_are_reported(kernel):
    report = kernel.profile("limit = 20\nfor i in range(50):\n    if i == limit:\n        break")
    assert (report["iterations"], report["total_iterations"]) == (21, 50)
    assert (report["loop"]["line"], report["loop"]["source"].strip()) == (3, "for i in range(50):")


@pytest.mark.parametrize("cell", [IDLE_LOOP + LEAK, LEAK + IDLE_LOOP], ids=["second", "first"])
def test_among_consecutive_loops_the_one_that_grows_is_followed(kernel, cell):
    report = kernel.profile(cell)
    assert (report["iterations"], report["leak"]) == (40, True)
    assert "kept" in holder(report)


def test_loop_flag_follows_an_inner_loop(kernel):
    report = kernel.profile(NESTED, "--loop 3")
    assert (report["iterations"], report["loop"]["line"]) == (12 * 7, 3)


def test_few_epochs_are_judged_by_their_steps(kernel):
    report = kernel.profile("""
        kept = []
        for epoch in range(2):
            for batch in range(30):
                kept.append(np.ones(150_000))
    """)
    assert (report["iterations"], report["timeline"]["axis"], report["leak"]) == (2, "step", True)


@pytest.mark.parametrize("place", ["module", "earlier cell", "same cell"])
def test_loop_in_called_code_is_followed(kernel, place):
    call = "\n    kept = []\n    fit(kept, 45)"
    if place == "module":
        write_files(kernel.folder, {"fitting.py": FIT})
        kernel.run("__import__('importlib').invalidate_caches()\nfrom fitting import fit")
    elif place == "earlier cell":
        kernel.run(FIT)
    report = kernel.profile(FIT + call if place == "same cell" else call)
    assert (report["iterations"], *verdict(report)) == (45, True, "objects")
    assert "kept" in holder(report)


def test_cell_without_a_loop_gets_a_timeline_over_time(kernel):
    report = kernel.profile("block = np.ones(10_000_000)\ntime.sleep(1.5)")
    timeline = report["timeline"]
    assert (report["iterations"], report["leak"], timeline["axis"]) == (0, None, "second")
    assert timeline["x"] == sorted(timeline["x"])
    assert len(timeline["x"]) > 2
    assert timeline["series"]["private"][-1] > timeline["series"]["private"][0]


@pytest.mark.linux_probes
def test_long_run_keeps_its_spike_in_a_bounded_timeline(fresh_kernel):
    report = fresh_kernel.profile("""
        for i in range(3_000_000):
            if i == 1_234_567:
                np.ones(25_000_000).sum()
    """)
    timeline = report["timeline"]
    assert report["iterations"] == 3_000_000
    assert len(timeline["x"]) <= 1000
    assert {len(column) for column in timeline["series"].values()} == {len(timeline["x"])}
    assert max(timeline["series"]["peak"]) - timeline["series"]["private"][0] > 180e6
