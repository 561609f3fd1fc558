"""Loops in called code, long enough for tracing to be switched off inside their calls."""

import signal

import pytest
from support.cells import holder, verdict
from support.kernel import profiled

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


@pytest.mark.parametrize("name", LOOPS)
def test_count_is_exact(kernel, name):
    definition, count = LOOPS[name]
    kernel.run(STEP + definition)
    report = kernel.profile("await fit()" if name == "awaits" else "fit()")
    assert report["iterations"] == count
    assert not [note for note in report["notes"] if "at least" in note or "failed" in note]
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
    assert report["iterations"] == 900 or any("at least" in note for note in report["notes"])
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
    assert report["iterations"] == 10_000
    assert not [note for note in report["notes"] if "at least" in note]


def test_count_stays_exact_when_an_error_ends_the_loop(kernel):
    kernel.run("def step(i):\n    time.sleep(0.0002)\n    1 / (i - 499)\n" + LOOPS["plain"][0])
    assert kernel.attempt(profiled("fit()")).error == "ZeroDivisionError"
    assert kernel.report()["iterations"] == 500
    assert not [note for note in kernel.report()["notes"] if "at least" in note]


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
    kernel.run("kept = []\ndef fill():\n    for i in range(6_000_000):\n        kept.append(i + 0.5)")
    report = kernel.profile("fill()")
    assert (verdict(report), holder(report), report["timeline"]["axis"]) == ((True, "objects"), "kept[*]", "second")
    assert any("at least" in note for note in report["notes"])
