"""What the `memlens` command reports, and how it ends."""

import os
import re
import signal
import subprocess
import sys

import pytest
from support.command import LEAKING, MEMLENS, in_folder
from support.kernel import write_files

import jupyter_memlens

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and terminals")

HEALTHY = LEAKING.replace("kept.append(", "kept = (")
IN_A_FUNCTION = """
    import ctypes, sys, time

    def main():
        kept = []
        for step in range(100_000):
            kept.append(b"x" * (1_000_000 + step))
            time.sleep(0.01 if step < 60 else 0.2)
            if step == 60:
                print("ready", flush=True)
                if sys.argv[1:] == ["hang"]:
                    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
                    libc.pthread_mutex_lock(mutex)
                    print("hangs", flush=True) or libc.pthread_mutex_lock(mutex)

    main()
"""


@pytest.fixture
def start(tmp_path):
    write_files(tmp_path, {"train.py": IN_A_FUNCTION})
    processes = []

    def start_and_wait(*words):
        processes.append(process := subprocess.Popen([*MEMLENS, "run", *words], **in_folder(tmp_path)))
        assert process.stdout.readline() == "ready\n"
        return process

    yield start_and_wait
    for process in processes:
        process.kill()
        process.communicate()


def test_leak_is_reported_saved_shown_and_compared(memlens, tmp_path):
    imported = "    import sys; print({'IPython', 'bokeh', 'memray'} & set(sys.modules))\n"
    write_files(tmp_path, {"train.py": f"{LEAKING}{imported}"})
    leaking = memlens("run", "--save", "before.json", "train.py")
    assert (leaking.returncode, leaking.stdout) == (0, "set()\n")
    assert "\x1b" not in leaking.stderr
    report = jupyter_memlens.load(tmp_path / "before.json")
    finding = report.findings[0]
    assert (report.title, report.status, report.iterations, report.cause) == ("train.py", "finished", 40, "objects")
    assert (finding.holder, finding.location.line, finding.calls) == ("kept[*]", 3, [])
    assert leaking.stderr.endswith(f"memlens: train.py\n\n{report}\n")
    assert memlens("show", "before.json").stdout == f"{report}\n"
    last, introductions = re.subn(r" +This is the run of train.py that began on .*\n", "", memlens("last").stdout)
    assert (last, introductions) == (f"{report}\n", 1)

    write_files(tmp_path, {"train.py": HEALTHY})
    assert memlens("run", "--fail-on-leak", "--save=after.html", "train.py").returncode == 0
    comparison = jupyter_memlens.compare(tmp_path / "before.json", tmp_path / "after.html")
    assert [run.leak for run in comparison.runs] == [True, False]
    assert memlens("compare", "before.json", "after.html").stdout == f"{comparison}\n"


def test_inner_loop_is_counted_from_its_start_after_set_up_that_made_many_calls(memlens, tmp_path):
    script = """
        def numbers():
            yield from range(100_000)

        def train():
            for step in range(20):
                kept.append(b"x" * (1_000_000 + step))

        kept = []
        total = max(numbers())
        for epoch in range(3):
            train()
    """
    write_files(tmp_path, {"train.py": script})
    memlens("run", "--save", "run.json", "train.py")
    report = jupyter_memlens.load(tmp_path / "run.json")
    assert report.leak
    assert "which ran 60 times in all" in " ".join(report.notes)
    assert report.counted_all


def test_neither_ipython_nor_bokeh_is_imported_for_the_report(memlens, tmp_path):
    at_exit = "    import atexit, sys; atexit.register(lambda: print({'IPython', 'bokeh'} & set(sys.modules)))\n"
    write_files(tmp_path, {"train.py": f"{LEAKING}{at_exit}"})
    assert memlens("run", "--save", "run.json", "train.py").stdout == "set()\n"


@pytest.mark.parametrize(("ending", "status"), [("pass", 3), ("raise SystemExit(0)", 3), ("raise SystemExit(9)", 9)])
def test_fail_on_leak_keeps_the_scripts_own_failure(ending, status, memlens, tmp_path):
    write_files(tmp_path, {"train.py": f"{LEAKING}    {ending}\n"})
    done = memlens("run", "--quiet", "--fail-on-leak", "train.py")
    assert done.returncode == status
    assert ("failing for a leak in train.py. `kept[*]`" in done.stderr) == (status == 3)


def test_limit_stops_the_script_and_is_told_once(memlens, tmp_path):
    write_files(tmp_path, {"train.py": LEAKING.replace("40", "400")})
    done = memlens("run", "--limit", "200MB", "train.py")
    assert (done.returncode, done.stderr.count("at your --limit of 200 MB")) == (1, 1)
    assert "held by    kept[*]" in done.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run missing.py", "cannot open missing.py"),
        ("run -m missing.train", "no module named missing.train"),
        ("run -m train.py", "Leave out -m"),
        ("run notes.ipynb", "is a notebook"),
        ("run", "needs a script"),
        ("run --epochs 3 train.py", "no flag --epochs"),
        ("run --limit lots train.py", "'lots'"),
        ("run --save nowhere/run.json train.py", "does not exist"),
        ("show train.py", "not a memlens report"),
        ("last", "no run has been recorded"),
        ("train.py", "invalid choice"),
    ],
)
def test_bad_usage_is_one_line_and_runs_nothing(words, cause, memlens, tmp_path):
    write_files(tmp_path, {"train.py": "print('ran')"})
    done = memlens(*words.split())
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert cause in done.stderr


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_gives_a_report_and_ends_the_process(number, start, tmp_path):
    process = start("--save", "run.json", "train.py")
    process.send_signal(number)
    assert "held by    kept[*] in main()" in process.communicate(timeout=60)[1]
    assert process.returncode == -number
    report = jupyter_memlens.load(tmp_path / "run.json")
    assert (report.status, report.leak, report.findings[0].location.line) == ("interrupted", True, 6)


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how glibc lays out a mutex")
def test_sigterm_ends_a_script_that_hangs_in_c(start):
    process = start("train.py", "hang")
    process.stdout.readline()
    process.terminate()
    assert "held by    kept[*] in main()" in process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGTERM


def test_last_has_the_run_that_was_killed(start, memlens):
    process = start("train.py")
    assert any("leak so far, held by kept[*]" in line for line in process.stderr)
    process.stderr.readline()  # the journal is written less often than progress
    process.kill()
    process.wait()
    text = memlens("last").stdout
    assert "killed" in text
    assert "held by    kept[*] in main()" in text


@posix
def test_terminal_gets_colour_and_sentences_that_fit(memlens, tmp_path):
    import fcntl
    import struct
    import termios

    write_files(tmp_path, {"train.py": LEAKING})
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    memlens("run", "train.py", stderr=terminal, env=in_folder(tmp_path)["env"] | {"TERM": "xterm", "NO_COLOR": ""})
    os.write(terminal, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    report = shown.decode().partition("\x1b[1;31mLEAK\x1b[0m")[2]
    assert "advice" in report
    assert max(map(len, report.splitlines())) <= 80
