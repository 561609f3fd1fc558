"""A script does under `memlens run` what it does under `python`: the same output, errors and exit status."""

import shlex
import subprocess
import sys
import zipapp

import pytest
from support.command import MEMLENS, in_folder
from support.kernel import source, write_files

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

ABOUT_ITSELF = """
    "The docstring."
    from __future__ import annotations
    import signal, sys
    for _ in range(20):
        pass
    print(__name__, __file__, __doc__, __package__, __cached__, __spec__ and __spec__.name, type(__loader__))
    print(sorted(globals()), type(__builtins__), vars(sys.modules["__main__"]) is globals())
    print(sys.argv, sys.orig_argv, sys.path, sys.excepthook is sys.__excepthook__)
    print([signal.getsignal(number) for number in sorted(signal.valid_signals())])
"""
SCRIPTS = {
    "stdin": "import sys\nfor line in sys.stdin:\n    print(line.upper(), end='')",
    "exit status": "import sys\nfor i in range(20):\n    if i == 12:\n        sys.exit(7)",
    "exit message": "raise SystemExit('no data')",
    "exception": """
        def step(i):
            return 1 / (12 - i)
        try:
            for i in range(20):
                step(i)
        except ZeroDivisionError as error:
            raise ValueError("bad batch") from error
    """,
    "syntax error": "print('never')\nfor x in",
    "syntax warning": "for i in range(3):\n    for j in range(3):\n        i is 1",
    "own excepthook": """
        import sys, traceback
        sys.excepthook = lambda kind, error, trace: print([each.name for each in traceback.extract_tb(trace)])
        1 / 0
    """,
    "shutdown": """
        import atexit, os, threading, time
        class Last:
            def __del__(self, write=os.write):
                write(1, b"finalised")
        last = Last()
        never_closed = open(1, "w", closefd=False)
        never_closed.write("flushed")
        atexit.register(print, "at exit", flush=True)
        threading.Thread(target=lambda: (time.sleep(0.2), print("thread", flush=True))).start()
    """,
    "replaced streams": "import io, os, sys\nprint('a', flush=True)\nsys.stderr = io.StringIO()\nos.close(2)",
    "joins every thread": """
        import threading, time
        threading.Thread(target=time.sleep, args=(0.3,)).start()
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join()
        print("saved")
    """,
    "recursion to the limit": """
        def room(depth):
            try:
                return room(depth + 1)
            except RecursionError:
                return depth
        print({room(0) for _ in range(2000)})
    """,
    "spawn": """
        import multiprocessing
        def square(x):
            return __name__, x * x
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print([pool.apply(square, (x,)) for x in range(10)])
    """,
}
POSIX_SCRIPTS = {
    "interrupt": """
        import signal
        try:
            for i in range(20):
                if i == 12:
                    signal.raise_signal(signal.SIGINT)
        finally:
            print("cleaned up")
    """,
    "SIGTERM": """
        import atexit, signal
        atexit.register(print, "at exit")
        try:
            for i in range(20):
                print(i, flush=True)
                if i == 12:
                    signal.raise_signal(signal.SIGTERM)
        finally:
            print("cleaned up")
    """,
    "own SIGTERM handler": """
        import signal
        print(signal.signal(signal.SIGTERM, lambda *_: print("saving")))
        signal.raise_signal(signal.SIGTERM)
        print("goes on")
    """,
    "children end on SIGTERM": """
        import multiprocessing, time, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        for _ in range(10):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
            child.start()
            child.terminate()
            child.join()
            print(child.exitcode)
    """,
    "blocked signal": """
        import os, signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR1})
        os.kill(os.getpid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGUSR1)
        for _ in range(10):
            time.sleep(0.05)
        print("saved", signal.sigwait({signal.SIGUSR1}), flush=True)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    """,
    "closed descriptors": """
        import os, time
        kept = []
        for turn in range(20):
            os.closerange(3, 256 if turn < 10 else 4096)
            files = [open(f"{number}.csv", "w+") for number in range(8)]
            for step in range(4):
                kept.append(b"x" * (1_000_000 + step))
                time.sleep(0.01)
                for file in files:
                    print(step, file=file, flush=True)
            for file in files:
                file.seek(0)
                print(file.read())
                file.close()
    """,
    "closed descriptors in a worker": """
        import multiprocessing, os, time, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        def work():
            os.closerange(3, 4096)
            files, kept = [open(f"{number}.csv", "w+") for number in range(8)], []
            for step in range(60):
                kept.append(b"x" * (2_000_000 + step))
                time.sleep(0.03)
                for file in files:
                    print(step, file=file, flush=True)
            print([os.path.getsize(file.name) for file in files], flush=True)
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        while worker.exitcode is None:
            time.sleep(0.05)
    """,
    "fork": """
        import os
        child = os.fork()
        total = sum(i for i in range(1000))
        if child:
            os.waitpid(child, 0)
        print(bool(child), total)
    """,
}


@pytest.fixture
def assert_same(memlens, tmp_path):
    def check(*words):
        plain = subprocess.run([sys.executable, *words], input="one\ntwo\n", timeout=300, **in_folder(tmp_path))
        profiled = memlens("run", "--quiet", *words, input="one\ntwo\n")
        assert (profiled.returncode, profiled.stdout, profiled.stderr) == (plain.returncode, plain.stdout, plain.stderr)
        assert plain.stdout or plain.stderr or plain.returncode
        return plain

    return check


@pytest.mark.parametrize("name", [*SCRIPTS, *(pytest.param(name, marks=posix) for name in POSIX_SCRIPTS)])
def test_script_behaves_the_same(name, assert_same, tmp_path):
    write_files(tmp_path, {"train.py": (SCRIPTS | POSIX_SCRIPTS)[name]})
    assert_same("train.py")


@posix
@pytest.mark.parametrize("closed", ["0<&-", "1>&-", "2>&-", "0<&- 1>&- 2>&-"])
def test_script_runs_with_a_standard_stream_closed(closed, tmp_path):
    write_files(tmp_path, {"train.py": "out = open('out.txt', 'w')\nfor i in range(20):\n    out.write('.')"})
    done = subprocess.run(f"{shlex.join(MEMLENS)} run train.py {closed}", shell=True, **in_folder(tmp_path))
    assert (done.returncode, (tmp_path / "out.txt").read_text()) == (0, "." * 20)


@pytest.mark.parametrize("program", [["job/train.py"], ["-m", "job.train"], ["-m", "job"], ["job"], ["job.pyz"]])
def test_program_sees_the_same_surroundings(program, assert_same, tmp_path):
    (tmp_path / "job").mkdir()
    files = {"train.py": ABOUT_ITSELF, "__main__.py": ABOUT_ITSELF, "__init__.py": "import sys; print(sys.argv)"}
    write_files(tmp_path / "job", files)
    zipapp.create_archive(tmp_path / "job", tmp_path / "job.pyz")
    plain = assert_same(*program, "--save", "mine.json", "--", "-m", "-h", "")
    assert plain.returncode == 0
    assert not (tmp_path / "mine.json").exists()


def test_module_beside_the_script_hides_one_that_memlens_has_imported(assert_same, tmp_path):
    (tmp_path / "job").mkdir()
    write_files(
        tmp_path / "job", {"train.py": "import statistics\nprint(statistics.MINE)", "statistics.py": "MINE = 1"}
    )
    assert assert_same("job/train.py").stdout == "1\n"


@pytest.mark.parametrize(("header", "encoding"), [("", "utf-8-sig"), ("# coding: latin-1\n", "latin-1")])
def test_script_from_another_editor_is_read_and_quoted_rightly(header, encoding, memlens, tmp_path):
    text = header + source("""
        größen = []
        for step in range(40):
            größen.append(b"x" * (2_000_000 + step))
        print("é")
    """)
    (tmp_path / "train.py").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    done = memlens("run", "train.py")
    assert done.stdout == "é\n"
    assert f"stored at  train.py:{4 if header else 3}\n           größen.append(" in done.stderr
