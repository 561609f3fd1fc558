"""Loops in called code, long enough for tracing to be switched off inside their calls."""

import signal
import sys

import pytest
from support.cells import LEAK, holder, storing_line, verdict
from support.kernel import Kernel, profiled, write_files

STEP = "def step(i):\n    time.sleep(0.0002)\n    return i\n"
LOOPS = {
    "plain": ("def fit():\n    for i in range(700):\n        step(i)", 700),
    "one line": ("def fit():\n    for i in range(700): step(i)", 700),
    "while with continue": (
        "def fit():\n    i = 0\n    while True:\n        i = step(i) + 1\n        if i % 2:\n            continue\n"
        "        if i == 700:\n            break",
        700,
    ),
    "few epochs in one function": (
        "def fit():\n    for _ in range(3):\n        for i in range(300):\n            step(i)",
        900,
    ),
    "over a generator": ("def fit():\n    for i in (step(j) for j in range(700)):\n        step(i)", 700),
    "catches errors": (
        "def fail(i):\n    raise ValueError(step(i))\n"
        "def fit():\n    for i in range(700):\n        try:\n            fail(i)\n"
        "        except ValueError:\n            pass",
        700,
    ),
    "keeps errors with their frames": (
        "def fail(i):\n    raise ValueError(step(i))\n"
        "def fit():\n    errors = []\n    for i in range(700):\n        try:\n            fail(i)\n"
        "        except ValueError as error:\n            errors.append(error)",
        700,
    ),
    "awaits": (
        "import asyncio\nasync def fit():\n    for i in range(700):\n        await asyncio.sleep(0)\n        step(i)",
        700,
    ),
}


def assert_exact(report, count, *, may_cost_too_much):
    """Python 3.11 counts a `for` in C. Elsewhere a dense loop can use up the budget for events."""
    is_lower_bound = not report["counted_all"]
    if is_lower_bound and may_cost_too_much and sys.version_info[:2] != (3, 11):
        assert 8 <= report["iterations"] <= count
    else:
        assert (report["iterations"], is_lower_bound) == (count, False)


@pytest.mark.parametrize("name", LOOPS)
def test_count_is_exact(kernel, name):
    definition, count = LOOPS[name]
    kernel.run(STEP + definition)
    report = kernel.profile("await fit()" if name == "awaits" else "fit()")
    assert_exact(report, count, may_cost_too_much=name == "awaits")
    assert kernel.value("sys.gettrace() is None")


@pytest.mark.parametrize(("kept_at", "freed_at"), [(300, None), (300, 310), (890, None)])
def test_frame_that_is_kept_late_never_gives_a_silently_wrong_count(kernel, kept_at, freed_at):
    kernel.run(f"""
        frames = []

        def work():
            time.sleep(0.002)

        def step(i):
            if i == {kept_at}:
                frames.append(sys._getframe())
            if i == {freed_at}:
                frames.clear()
            work()

        def fit():
            for i in range(900):
                step(i)
    """)
    report = kernel.profile("fit()")
    assert 600 < report["iterations"] <= 900
    assert report["iterations"] == 900 or not report["counted_all"]
    kernel.run("frames.clear()")
    assert kernel.value("sys.gettrace() is None")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_count_stays_exact_under_a_hail_of_signals(fresh_kernel):
    fresh_kernel.run("""
        import signal

        def step(i):
            sum(range(5000))

        def fit():
            for i in range(10_000):
                step(i)

        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001);
    """)
    report = fresh_kernel.profile("fit()")
    assert_exact(report, 10_000, may_cost_too_much=True)


def test_count_stays_exact_when_an_error_ends_the_loop(kernel):
    kernel.run("def step(i):\n    time.sleep(0.0002)\n    1 / (i - 499)\n" + LOOPS["plain"][0])
    assert kernel.attempt(profiled("fit()")).error == "ZeroDivisionError"
    assert kernel.report()["iterations"] == 500
    assert kernel.report()["counted_all"]


def test_leak_that_begins_late_is_traced(kernel):
    kernel.run("""
        kept = []

        def step(i):
            time.sleep(0.0005)
            if i > 300:
                kept.append(np.ones(20_000))

        def fit():
            for i in range(700):
                step(i)
    """)
    report = kernel.profile("fit()")
    assert (verdict(report), holder(report), report["iterations"]) == ((True, "objects"), "kept[*]", 700)
    assert report["findings"][0]["location"]["source"] == "kept.append(np.ones(20_000))"
    assert report["lines"]


def test_loop_too_fast_to_count_says_so_and_is_still_judged(kernel):
    kernel.run("kept = []\ndef fill():\n    while len(kept) < 6_000_000:\n        kept.append(len(kept) + 0.5)")
    report = kernel.profile("fill()")
    assert (verdict(report), holder(report), report["timeline"]["axis"]) == ((True, "objects"), "kept[*]", "second")
    assert not report["counted_all"]


AGENT = """
    def act():
        pass

    def collect():
        steps = 0
        while steps < 3000:
            act(), act(), act(), act(), act(), act(), act(), act(), sum(range(2000))
            steps += 1

    def learn():
        for _ in range(20):
            collect()
"""


def import_as_library(kernel, name, source):
    packages = kernel.folder / "site-packages"
    packages.mkdir()
    write_files(packages, {f"{name}.py": source})
    kernel.run(f"import sys\nsys.path.append({str(packages)!r})\nimport {name}")


def test_a_librarys_slow_loop_is_still_counted_around_one_that_is_too_fast(kernel):
    import_as_library(kernel, "agent", AGENT)
    report = kernel.profile("agent.learn()")
    assert (report["loop"]["source"], report["timeline"]["axis"]) == ("for _ in range(20):", "iteration")


HASHING = """
    def digests():
        yield sum(1 for _ in range(500_000))

    def fingerprint():
        return [digest for digest in digests()]
"""


def test_a_librarys_busy_set_up_does_not_end_the_counting_of_the_function_that_called_it(fresh_kernel):
    import_as_library(fresh_kernel, "hashing", HASHING)
    fresh_kernel.run("""
        def train():
            hashing.fingerprint()
            for step in range(30):
                sum(range(100_000))
    """)
    report = fresh_kernel.profile("train()")
    assert (report["iterations"], report["counted_all"]) == (30, True)


SCRIPT = """
    import numpy as np

    def evaluate():
        for split in range(2):
            for batch in range(10):
                np.ones(1000).sum()

    kept, step = [], 0
    while True:
        if step % 20 == 0:
            evaluate()
        kept.append(np.ones(200_000))
        step += 1
        if step == 50:
            break
"""


def test_script_is_followed_and_its_globals_are_holders(kernel):
    write_files(kernel.folder, {"looping.py": SCRIPT})
    report = kernel.profile("%run looping.py")
    assert (report["loop"]["source"], report["iterations"], holder(report)) == ("while True:", 50, "kept[*]")


def test_each_call_that_a_library_makes_is_an_iteration(kernel):
    pytest.importorskip("pandas")
    kernel.run("import pandas as pd\ntable, kept = pd.DataFrame({'key': range(60), 'value': 1.0}), []")
    cell = "table.groupby('key').apply(lambda group: kept.append(np.ones(200_000)));"
    report = kernel.profile(cell)
    assert (report["loop"]["source"], report["iterations"], holder(report)) == (cell, 60, "kept[*]")


def test_calls_are_still_counted_after_a_first_one_that_runs_long_in_a_library(kernel):
    pytest.importorskip("pandas")
    kernel.run("""
        import io, tokenize, pandas as pd

        def trial(n):
            if n == 0:
                tokenize.untokenize(tokenize.generate_tokens(io.StringIO("x = 1\\n" * 5000).readline))
            time.sleep(0.01)
    """)
    report = kernel.profile("pd.Series(range(40)).apply(trial);")
    assert (report["iterations"], report["leak"]) == (40, False)


def test_events_that_a_traced_iteration_brings_do_not_end_the_count(kernel):
    kernel.run("""
        import copy
        table = [[n] for n in range(3000)]

        def fit(kept):
            for i in range(30):
                copy.deepcopy(table if i > 3 else None)
                kept.append(np.ones(125_000))
    """)
    report = kernel.profile("kept = []\nfit(kept)")
    assert (report["iterations"], storing_line(report)) == (30, "kept.append(np.ones(125_000))")
    assert report["counted_all"]


def test_loop_in_c_that_calls_the_user_is_counted(kernel):
    pytest.importorskip("pandas")
    kernel.run("import pandas as pd\nkept = []\ndef keep(n):\n    kept.append(np.ones(200_000))")
    report = kernel.profile("pd.Series(range(60)).apply(keep);")
    assert (report["iterations"], storing_line(report)) == (60, "kept.append(np.ones(200_000))")


def test_function_that_a_library_calls_once_is_no_loop(kernel):
    kernel.run("import contextlib\n@contextlib.contextmanager\ndef around():\n    yield")
    kernel.run("@around()\ndef once():\n    time.sleep(0.05)")
    assert kernel.profile("once()")["loop"] is None
    kernel.run(STEP + "@around()\n" + LOOPS["plain"][0])
    assert kernel.profile("fit()")["iterations"] == 700


def test_error_in_a_library_is_shown_before_anything_else_is_followed(kernel):
    pytest.importorskip("pandas")
    kernel.run("import pandas as pd\ntable = pd.DataFrame({'a': [1]})")
    outcome = kernel.attempt(profiled("table['missing']"))
    report = kernel.report()
    assert (outcome.error, report["status"], report["loop"], report["iterations"]) == ("KeyError", "error", None, 0)


@pytest.mark.parametrize("shown", ["Slow()", "raise Slow()"])
def test_showing_the_cells_value_or_error_is_no_part_of_the_run(kernel, shown):
    kernel.run("""
        class Slow(Exception):
            def __repr__(self):
                for i in range(30):
                    time.sleep(0.002)
                return "slow"
            __str__ = __repr__
    """)
    kernel.attempt(profiled(shown))
    assert kernel.report()["loop"] is None


def test_unknown_interpreter_gets_the_safe_readings_and_a_note():
    with Kernel() as kernel:
        kernel.run("""
            import sys, numpy as np
            from unittest import mock
            import IPython, anywidget, psutil
            with mock.patch("sys.version_info", (3, 99, 0, "final", 0)):
                import jupyter_memlens
            %load_ext jupyter_memlens
        """)
        report = kernel.profile(LEAK + "    assert sys.gettrace() is None")
    assert (report["iterations"], holder(report), report["lines"]) == (40, "kept[*]", [])
    assert any("3.99" in note and "safe readings" in note for note in report["notes"])
