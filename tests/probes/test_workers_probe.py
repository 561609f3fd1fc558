import json
import os
import subprocess
import sys
import textwrap
import threading

import psutil
import pytest

from jupyter_memlens._platform.probes import workers
from jupyter_memlens._platform.probes.workers import read_workers

SIZE = 80_000_000
HOLD = f"import os; kept = b'x' * {SIZE}; print(os.getpid(), flush=True); input()"


def run_alone(code):
    """In a process of its own, so that its children are all known."""
    code = (
        "import json, mmap, os\nfrom jupyter_memlens._platform.probes.workers import read_workers\n"
        + textwrap.dedent(code)
    )
    return json.loads(subprocess.check_output([sys.executable, "-c", code]))


def test_no_children():
    assert run_alone("print(read_workers())") == []


@pytest.mark.parametrize("reader", ["native", "no-children-file", "portable"])
def test_grandchildren_are_found(reader, monkeypatch):
    if reader == "portable":
        monkeypatch.setenv("MEMLENS_PROBES", "portable")
    if reader == "no-children-file":
        monkeypatch.setattr(workers, "_kernel_lists_children", lambda: False)
    launcher = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {HOLD!r}])"
    with subprocess.Popen([sys.executable, "-c", launcher], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        pid = int(child.stdout.readline())
        found = {worker.pid: worker for worker in read_workers()}
        name = psutil.Process(pid).name()
        child.communicate(b"\n")
    assert found[pid].private == pytest.approx(SIZE, rel=0.3)
    assert found[pid].name == name
    assert found[child.pid].private < SIZE / 3


@pytest.mark.linux_probes
def test_inherited_and_shared_pages_count_only_once_copied():
    inherited, shared, copied = run_alone(f"""
        data = bytearray(b"x") * {SIZE}
        (orders, order), (replies, reply) = os.pipe(), os.pipe()
        if not os.fork():
            for pages in (bytearray(), mmap.mmap(-1, {SIZE}), data):
                pages[::4096] = b"y" * len(pages[::4096])
                kept = locals().get("kept", []) + [pages]
                os.write(reply, b".")
                os.read(orders, 1)
            os._exit(0)
        readings = []
        for _ in range(3):
            os.read(replies, 1)
            readings += [worker._asdict() for worker in read_workers()]
            os.write(order, b".")
        print(json.dumps(readings))
    """)
    assert inherited["private"] < SIZE / 10
    assert shared["private"] < SIZE / 10
    assert copied["private"] == pytest.approx(SIZE, rel=0.2)
    assert copied["anonymous"] == pytest.approx(inherited["anonymous"], rel=0.05)


@pytest.mark.linux_probes
def test_an_ended_child_is_left_for_its_owner_to_reap():
    child = subprocess.Popen([sys.executable, "-c", "raise SystemExit(7)"])
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert child.pid not in [worker.pid for worker in read_workers()]
    assert child.wait() == 7


@pytest.mark.linux_probes
def test_short_lived_children_never_show_the_parents_memory():
    kept = b"x" * SIZE
    spawner = threading.Thread(target=lambda: [subprocess.run(["true"]) for _ in range(200)])
    known = {worker.pid for worker in read_workers()}
    spawner.start()
    sizes = [0]
    while spawner.is_alive():
        sizes += [worker.private for worker in read_workers() if worker.pid not in known]
    assert max(sizes) < len(kept) / 2
