"""`memlens top PID` and `memlens attach PID`, on processes that never imported us."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support.command import MEMLENS, in_folder, running
from support.kernel import Kernel

from jupyter_memlens._remote.channel import Switchboard
from jupyter_memlens._remote.injection import inject

pytestmark = [
    pytest.mark.linux_probes,
    pytest.mark.skipif(sys.version_info < (3, 14) and not shutil.which("gdb"), reason="needs gdb"),
]

JOB = """
    import os, sys, time

    def train():
        history = []
        while not os.path.exists("stop"):
            history.append(b"x" * (400_000 + len(history)))
            time.sleep(0.02)

    table = b"y" * 100_000_000
    print("ready", flush=True)
    train()
    print("finished", sys.gettrace(), sys.getprofile())
"""
TRAINING = """
    import hashlib, os, sys, threading, time
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    def count():
        while True:
            sum(range(1000))
            time.sleep(0.001)

    def train(epochs):
        torch.manual_seed(0)
        torch.set_num_threads(1)
        data = TensorDataset(torch.randn(1024, 32), torch.randn(1024, 1))
        loader = DataLoader(data, 16, shuffle=True, num_workers=2, multiprocessing_context="fork")
        net = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Dropout(), torch.nn.Linear(64, 1))
        optimizer = torch.optim.Adam(net.parameters())
        print("ready", flush=True)
        epoch = 0
        while epoch != epochs and not (epochs < 0 and os.path.exists("stop")):
            for inputs, targets in loader:
                optimizer.zero_grad()
                (net(inputs) - targets).square().mean().backward()
                optimizer.step()
                time.sleep(0.005 * (epochs < 0))
            epoch += 1
        print(epoch, hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in net.parameters())).hexdigest())

    threading.Thread(target=count, daemon=True).start()
    train(int(sys.argv[1]))
"""


def asked(memlens, tmp_path, *words):
    done = memlens(*words[:-1], "--save", "report.json", str(words[-1]))
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert not [note for note in report["notes"] if "memlens failed" in note]
    return report


def assert_goes_on_as_before(job, tmp_path):
    (tmp_path / "stop").touch()
    assert job.communicate(timeout=30) == ("finished None None\n", "")


def wait_until_left(job, threads=1):
    deadline = time.monotonic() + 30
    while psutil.Process(job.pid).num_threads() > threads:
        assert time.monotonic() < deadline, "a thread of ours is still there"
        time.sleep(0.05)


def test_top_and_attach_name_the_holders_and_leave_nothing(memlens, tmp_path):
    with running(JOB, tmp_path) as job:
        descriptors = psutil.Process(job.pid).num_fds()
        sizes = {row["holder"]: row["kept_bytes"] for row in asked(memlens, tmp_path, "top", job.pid)["findings"]}
        assert sizes["table"] == pytest.approx(100e6, rel=0.01)
        assert "history in train()" in sizes
        report = asked(memlens, tmp_path, "attach", "--seconds", "3", job.pid)
        finding = report["findings"][0]
        assert (report["leak"], finding["holder"]) == (True, "history[*] in train()")
        assert finding["location"]["source"].startswith("history.append(")
        assert report["loop"]["source"].startswith("while not")
        wait_until_left(job)
        assert psutil.Process(job.pid).num_fds() == descriptors
        assert_goes_on_as_before(job, tmp_path)


@contextlib.contextmanager
def attached(job, tmp_path):
    with subprocess.Popen([*MEMLENS, "attach", str(job.pid)], **in_folder(tmp_path)) as command:
        try:
            assert "until Ctrl+C" in command.stderr.readline()
            assert "iteration" in command.stderr.readline()
            yield command
        finally:
            command.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_gives_the_report_and_a_killed_command_leaves_nothing(memlens, tmp_path, stop):
    with running(JOB, tmp_path) as job:
        with attached(job, tmp_path) as command:
            assert "recording it already" in memlens("attach", str(job.pid)).stderr
            command.send_signal(stop)
            assert command.communicate(timeout=30)[0].startswith("LEAK")
        with attached(job, tmp_path) as command:
            command.kill()
        wait_until_left(job)
        assert_goes_on_as_before(job, tmp_path)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_process_that_ends_while_it_is_watched_gets_its_report(tmp_path, is_killed):
    with running(JOB, tmp_path) as job, attached(job, tmp_path) as command:
        if is_killed:
            job.kill()
        else:
            (tmp_path / "stop").touch()
            assert (job.communicate(timeout=30)[1], job.returncode) == ("", 0)
        shown = command.communicate(timeout=30)[0]
    assert "history" in shown
    assert ("ended while it was being watched" in shown) is is_killed


def test_a_busy_kernel_that_never_loaded_us(memlens, tmp_path):
    with Kernel() as kernel:
        pid = kernel.value("__import__('os').getpid()")
        kernel.client.execute("import time\nrows = []\nwhile not time.sleep(0.02): rows.append(b'x' * 400_000 + b'y')")
        finding = asked(memlens, tmp_path, "attach", "--seconds", "3", pid)["findings"][0]
        assert (finding["leak"], finding["holder"], finding["location"]["file"]) == (True, "rows[*]", "In[2]")
        assert asked(memlens, tmp_path, "top", pid)["findings"][0]["holder"] == "rows"


def assert_refused(done, words):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert words in done.stderr


def test_refusals_are_one_line_and_change_nothing(memlens, tmp_path):
    assert_refused(memlens("top", "99999999"), "there is no process 99999999")
    assert_refused(memlens("top", "train.py"), "is no process number")
    assert_refused(memlens("attach", "--seconds", "-1", "1"), "is no number of seconds")
    with subprocess.Popen(["sleep", "60"]) as other:
        assert_refused(memlens("attach", str(other.pid)), "is sleep, not Python")
        other.kill()
    with running(JOB, tmp_path, "-I", "-S") as job:
        assert_refused(memlens("top", str(job.pid)), "missing from the environment")
        if sys.version_info < (3, 14):
            assert_refused(memlens("top", str(job.pid), env=os.environ | {"PATH": ""}), "gdb is needed")
        job.send_signal(signal.SIGSTOP)
        assert_refused(memlens("top", str(job.pid)), "is stopped")
        job.send_signal(signal.SIGCONT)
        assert_goes_on_as_before(job, tmp_path)


def test_a_process_that_is_stuck_in_c_is_refused_and_later_runs_nothing_of_ours(memlens, tmp_path):
    code = """
        import ctypes, sys, time
        print("ready", flush=True)
        ctypes.PyDLL(None).getchar()
        time.sleep(0.5)
        print("jupyter_memlens" in sys.modules)
    """
    with running(code, tmp_path) as job:
        assert_refused(memlens("top", str(job.pid)), "stuck in C code")
        assert job.communicate("\n", timeout=30) == ("False\n", "")


@pytest.mark.parametrize("times", [3, pytest.param(50, marks=pytest.mark.long)])
def test_a_training_job_computes_the_same_however_often_it_is_entered(memlens, tmp_path, times):
    pytest.importorskip("torch")
    with running(TRAINING, tmp_path, "-W", "ignore", arguments=["-1"]) as job:
        for turn in range(times):
            words = ["top"] if turn % 5 == 2 else ["attach", "--seconds", str(0.2 + turn % 4 * 0.3)]
            assert asked(memlens, tmp_path, *words, job.pid)["leak"] is not True
        (tmp_path / "stop").touch()
        result, errors = job.communicate(timeout=60)
    assert (job.returncode, errors) == (0, "")
    with running(TRAINING, tmp_path, "-W", "ignore", arguments=result.split()[:1]) as alone:
        assert alone.communicate(timeout=300)[0] == result


VECTOR_SUM = """
    typedef double wide __attribute__((vector_size(64)));
    /* Each lane counts by itself, and stays in its register until `stop` is set. */
    int lanes_that_are_wrong(volatile int *stop) {
        wide sums = {0}, steps = {1, 2, 3, 4, 5, 6, 7, 8};
        long turns = 0;
        for (; !*stop; turns++) sums += steps;
        int wrong = 0;
        for (int lane = 0; lane < 8; lane++) wrong += sums[lane] != turns * steps[lane];
        return wrong;
    }
"""
IN_C = """
    import ctypes, select, sys, threading
    stop = ctypes.c_int()
    threading.Thread(target=lambda: (sys.stdin.readline(), setattr(stop, "value", 1))).start()
    print("ready", flush=True)
    if sys.argv[1] == "computing":
        print(ctypes.CDLL("./sums.so").lanes_that_are_wrong(ctypes.byref(stop)))
    else:
        print(len(select.select([sys.stdin], [], [])[1]))
"""


@pytest.mark.parametrize("state", ["computing", "in a system call"])
def test_a_process_is_entered_without_a_change_to_its_registers(tmp_path, state):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    build = ["gcc", "-O2", "-march=native", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "sums.so"]
    subprocess.run(build, input=VECTOR_SUM, text=True, check=True)
    with running(IN_C, tmp_path, arguments=[state]) as job:
        for _ in range(3):
            with contextlib.closing(Switchboard()) as switchboard:
                inject(job.pid, switchboard)
        assert job.communicate("\n", timeout=30) == ("0\n", "")
