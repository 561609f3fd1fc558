"""The process belongs to the user: its threads, signals, files and stack are as they would be without us.

Each program prints the same in a script, in a cell and under `auto`. What only a script can do, such as closing every
descriptor, is in tests/scripts/test_run_like_python.py.
"""

import ast
import sys
from pathlib import Path

import pytest
from support.harm import WAYS, WAYS_WHEN_SLOW, printed_by
from support.kernel import source

import jupyter_memlens

LINUX = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and glibc")
LEAK = """
    kept = []
    for step in range(40):
        kept.append(b"x" * (2_000_000 + step))
        time.sleep(0.02)
        each_step(step)
"""
WITHOUT_TORCH = """
    import ctypes, faulthandler, os, signal, sys, threading, time

    def threads_that_take(number):
        masks = [open(f"/proc/self/task/{task}/status").read().split("SigBlk:")[1].split()[0] for task in ours()]
        return sum(not int(mask, 16) >> (number - 1) & 1 for mask in masks)

    def ours():
        listed = {str(thread.native_id) for thread in threading.enumerate()}
        return [task for task in os.listdir("/proc/self/task") if task not in listed]

    def room(depth=0):
        try:
            return room(depth + 1)
        except RecursionError:
            return depth

    def stay_deep(depth):
        return stay_deep(depth - 1) if depth else sum(time.sleep(0.002) is None for _ in range(10))

    dump = open("dump.txt", "w")
    faulthandler.register(signal.SIGTERM, dump)
    seen, deepest = set(), room() - 8

    def each_step(step):
        seen.add((threading.active_count(), threads_that_take(signal.SIGTERM), stay_deep(deepest)))
        if step % 10 == 9:
            signal.raise_signal(signal.SIGTERM)
"""
WITH_TORCH = """
    import atexit, ctypes, threading, time
    import numpy, torch

    forks = []
    on_fork = ctypes.CFUNCTYPE(None)(lambda: forks.append(True))
    ctypes.CDLL(None).__register_atfork(on_fork, None, None, None)

    def multiply():
        while not is_over:
            matrix @ matrix

    matrix, is_over = numpy.ones((200, 200)), False
    thread = threading.Thread(target=multiply)
    thread.start()
    weight, total = torch.ones(8, requires_grad=True), 0
    for epoch in range(12):
        for step in range(300):
            total = total + (weight * weight).sum()
        time.sleep(0.1)
    is_over = True
    thread.join()

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.calls = torch.nn.Linear(8, 8), 0

        def forward(self, inputs, copies):
            self.calls += 1
            hidden = self.layer(inputs).relu()
            wide = hidden.repeat(copies, 1)
            torch.save(self.calls, "calls.pt")
            return wide.sum()

    net = Net()
    tell = lambda *_: print(net.calls, torch.load("calls.pt"), len(forks), total.item())
    atexit.register(tell)
    if "get_ipython" in globals():
        get_ipython().events.register("post_run_cell", tell)
    for copies in (1, 1, 10**12):
        net(torch.ones(4, 8), copies).backward()
"""
CAPTURES = {
    "jit.trace": "len(list(torch.jit.trace(model, inputs).inlined_graph.nodes()))",
    "fx": "len(torch.fx.symbolic_trace(model).graph.nodes)",
    "vmap": "torch.vmap(model)(inputs).sum().item()",
    "grad": "torch.func.grad(lambda inputs: model(inputs).sum())(inputs).sum().item()",
    "export": "len(torch.export.export(model, (inputs,)).graph.nodes)",
}


@LINUX
@pytest.mark.parametrize("way", WAYS)
def test_threads_signal_handlers_and_the_stack_are_the_users(way, tmp_path):
    ending = "print(sorted(seen), open('dump.txt').read().count('Current thread'))"
    code = source(WITHOUT_TORCH) + source(LEAK) + ending
    plain = printed_by(code, way, tmp_path / "plain", is_watched=False)
    assert plain.endswith(", 10)] 4\n")
    assert printed_by(code, way, tmp_path / "watched") == plain


@LINUX
@pytest.mark.parametrize("way", WAYS_WHEN_SLOW)
def test_a_deep_graph_is_read_without_a_fork_and_a_failed_step_is_not_run_again(way, tmp_path):
    pytest.importorskip("torch")
    assert printed_by(WITH_TORCH, way, tmp_path) == "3 2 0 28800.0\n"


@pytest.mark.parametrize("way", [pytest.param("script", marks=pytest.mark.long), "cell"])
def test_peak_leaves_captured_graphs_as_they_are(way, tmp_path):
    pytest.importorskip("torch")
    code = source("""
        import torch
        from torch import nn
        torch.manual_seed(0)
        model, inputs = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1)), torch.ones(4, 8)
    """)
    # Only the first steps are watched, so each end of the list comes first once.
    captures = list(CAPTURES.values())
    code += "".join(f"print({capture})\n" for capture in (captures if way == "cell" else captures[::-1]))
    plain = printed_by(code, "script", tmp_path / "plain", is_watched=False)
    assert len(plain.split()) == len(CAPTURES)
    assert printed_by(code, way, tmp_path / "watched", "--peak") == plain


@pytest.mark.parametrize("way", WAYS)
def test_a_debugger_steps_through_the_users_lines_alone(way, tmp_path):
    code = """
        import io, pdb
        shown = io.StringIO()
        plain = next(each for each in pdb.Pdb.__mro__ if each.__module__ == "pdb")  # ipykernel has its own
        debugger = plain(stdin=io.StringIO("step\\n" * 30 + "continue\\n"), stdout=shown, nosigint=True)
        total = 0
        for step in range(40):
            if step == 20:
                debugger.set_trace()
            total += step
        print([line for line in shown.getvalue().splitlines() if line.startswith("->")])
    """
    plain = printed_by(code, way, tmp_path / "plain", is_watched=False)
    assert plain.count("total += step") > 5
    assert printed_by(code, way, tmp_path / "watched") == plain


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="numpy refuses these resizes there, with nothing else running")
@pytest.mark.parametrize("question", ["top()", "why(buffers)", "scan()"])
def test_another_thread_can_resize_an_array_while_memory_is_looked_through(start_kernel, question):
    kernel = start_kernel()
    kernel.run("""
        import sys, threading, numpy, jupyter_memlens
        buffers, failures, is_over = {"latest": numpy.zeros(1000), "all": [numpy.zeros(1000)]}, [], False
        loose, others = numpy.zeros(1000), [[str(number)] for number in range(50_000)]

        def grow():
            size = 1000
            while not is_over:
                size = 1000 + (size + 1) % 1000
                try:
                    buffers["latest"].resize(size)
                    buffers["all"][0].resize(size)
                    loose.resize(size)
                except ValueError:
                    failures.append(size)

        sys.setswitchinterval(0.0002)
        thread = threading.Thread(target=grow)
        thread.start()
    """)
    kernel.run(f"answer = jupyter_memlens.{question}\nis_over = True\nthread.join()")
    assert kernel.value("len(failures)") == 0


ONLY_IN = {  # names that lead into the process, and the one module that may use each
    **dict.fromkeys(["fork", "forkpty", "fork_exec", "preexec_fn", "system", "popen", "Popen", "multiprocessing"]),
    **dict.fromkeys(["Thread", "Timer", "ThreadPoolExecutor", "ProcessPoolExecutor", "pthread_create", "to_thread"]),
    **dict.fromkeys(["FakeTensorMode", "run_in_executor", "start_new", "start_joinable_thread"]),
    "start_new_thread": "_platform/runtime/threads.py",
    "subprocess": "_record/native/stacks.py",
    "next_functions": "_platform/runtime/graph_links.py",
}
BEYOND_THE_RUN = {
    ("subprocess", "_remote/injection.py"),  # the command starts gdb, in its own process
    ("Popen", "_remote/injection.py"),
    ("start_new_thread", "_remote/doorbell.py"),  # it runs in a process that has not imported the package
    ("multiprocessing", "_remote/new_workers.py"),  # only the settings that workers inherit
    ("Thread", "_record/called_back.py"),  # only as the type of the user's threads
}


def names_in(tree):
    """What a module imports, and the attributes that it takes from anything but `self`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.alias | ast.keyword):
            yield getattr(node, "name", None) or node.arg
        elif isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            yield None if ast.unparse(node) == "platform.system" else node.attr


def test_the_package_never_forks_and_has_one_way_to_start_a_thread_or_follow_a_graph():
    package = Path(jupyter_memlens.__file__).parent
    uses = {
        (name, path.relative_to(package).as_posix())
        for path in package.rglob("*.py")
        for name in names_in(ast.parse(path.read_bytes()))
        if name in ONLY_IN
    }
    assert uses == {(name, module) for name, module in ONLY_IN.items() if module} | BEYOND_THE_RUN
