"""`record()`, `track()` and `step()` in a plain script."""

import json
import os
import subprocess
import sys

import pytest
from support.cells import MB, holder, storing_line, verdict
from support.kernel import source

IMPORTS = "import sys, threading, time\nimport numpy as np\nimport jupyter_memlens\n"
GROW = "kept.append(np.ones(250_000))"
LEAKS = {
    "track": f"""
        kept = []
        with jupyter_memlens.record(save="run.json") as run:
            for i in run.track(range(40)):
                {GROW}
    """,
    "step": f"""
        kept = []
        with jupyter_memlens.record(save="run.json") as run:
            while len(kept) < 40:
                {GROW}
                run.step()
    """,
    "local of main": f"""
        def main():
            kept = []
            with jupyter_memlens.record(save="run.json") as run:
                for i in run.track(i for i in range(40)):
                    {GROW}

        main()
    """,
}


@pytest.fixture
def record(run_script, tmp_path):
    """Runs a script that saves run.json, and gives the finished process and that report."""

    def run(code, check=True):
        done = run_script(IMPORTS + source(code), check=check)
        return done, json.loads((tmp_path / "run.json").read_text(encoding="utf-8"))

    return run


@pytest.mark.parametrize("style", LEAKS)
def test_leak_is_diagnosed(record, style):
    done, report = record(LEAKS[style])
    finding = report["findings"][0]
    assert (report["iterations"], *verdict(report)) == (40, True, "objects")
    assert "kept" in holder(report)
    assert (finding["location"]["file"], storing_line(report)) == ("train.py", GROW)
    assert finding["kept_bytes"] == pytest.approx(80 * MB, rel=0.1)
    assert GROW in done.stdout + done.stderr


def test_quiet_run_prints_nothing_and_passes_items_through(record):
    done, report = record("""
        with jupyter_memlens.record(save="run.json", quiet=True) as run:
            items = [item for item in run.track("abcdefghijklmnopqrst")]
        assert "".join(items) == "abcdefghijklmnopqrst"
        assert (run.report.iterations, run.report.leak) == (20, False)
    """)
    assert (done.stdout, done.stderr, report["total_iterations"]) == ("", "", 20)


def test_script_needs_no_ipython_and_is_left_clean(run_script):
    done = run_script(
        IMPORTS
        + source(LEAKS["track"])
        + "ours = [thread for thread in threading.enumerate() if thread.name.startswith('memlens')]\n"
        + "print('IPython' in sys.modules, sys.gettrace(), ours)"
    )
    assert done.stdout.splitlines()[-1] == "False None []"


def test_a_plain_run_loads_no_code_for_other_commands_and_options(run_script):
    done = run_script(
        IMPORTS
        + source(LEAKS["track"])
        + "print(*sys.modules)\n"
        + "from jupyter_memlens import *\n"
        + "print(top.__name__, set(jupyter_memlens.__all__) <= set(dir(jupyter_memlens)))"
    )
    modules, last_line = done.stdout.splitlines()[-2:]
    assert [part for part in ("_step.capture", "_record.native", "retention.answers") if part in modules] == []
    assert last_line == "top True"


def test_error_propagates_and_the_report_is_saved(record):
    done, report = record(source(LEAKS["track"]) + "        assert i < 34, 'bad batch'", check=False)
    assert done.returncode == 1
    assert "AssertionError: bad batch" in done.stderr
    assert (report["status"], report["iterations"], report["leak"]) == ("error", 35, True)


def test_limit_stops_the_script(record):
    done, report = record(f"""
        kept = []
        try:
            with jupyter_memlens.record(limit="400MB", save="run.json", quiet=True) as run:
                for i in run.track(range(400)):
                    {GROW}
        except jupyter_memlens.MemoryLimitExceeded:
            print(len(kept))
    """)
    assert 100 < int(done.stdout) < 200
    assert report["status"] == "limit"
    assert "kept" in holder(report)


def test_nonsense_limit_is_refused_before_the_block_runs(run_script):
    done = run_script(IMPORTS + "with jupyter_memlens.record(limit='lots'):\n    print('ran')", check=False)
    assert done.stdout == ""
    assert "lots" in done.stderr.splitlines()[-1]


SLOW_LOOP = "with jupyter_memlens.record() as run:\n    for i in run.track(range(40)):\n        time.sleep(0.06)"


def test_progress_line_stays_out_of_log_files(run_script):
    done = run_script(IMPORTS + SLOW_LOOP)
    assert (done.stdout + done.stderr).lstrip().startswith("NOT A LEAK")


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_progress_line_is_redrawn_in_a_terminal():
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run([sys.executable, "-c", IMPORTS + SLOW_LOOP], stdout=terminal, stderr=terminal, check=True)
        shown = screen.read(65536)
    assert shown.replace(b"\r\n", b"\n").count(b"\r") >= 2
