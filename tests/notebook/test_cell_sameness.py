"""A cell does exactly the same with the magic as without it."""

import re

import pytest
from support.cells import LEAK
from support.kernel import Kernel, source

SETUP = """
    %reset -f
    import asyncio, gc, random, sys, warnings
    import numpy as np

    log = []
    random.seed(0)
    np.random.seed(0)

    class Item:
        def __init__(self, n):
            self.n = n
        def __del__(self):
            log.append(f"free {self.n}")

    class Source:
        def __init__(self, n):
            self.n, self.at = n, 0
        def __iter__(self):
            log.append("iter")
            return self
        def __next__(self):
            log.append(f"next {self.at}")
            if self.at == self.n:
                raise StopIteration
            self.at += 1
            return Item(self.at)
        def __len__(self):
            log.append("len")
            return self.n

    def numbers(n, fail_at=None):
        try:
            for i in range(n):
                if i == fail_at:
                    raise OSError("bad read")
                yield i
        finally:
            log.append("closed")

    async def ticks(n):
        for i in range(n):
            await asyncio.sleep(0)
            log.append(f"tick {i}")
            yield i
"""

CELLS = {
    "last value": "total = 0\nfor i in range(20):\n    total += i\ntotal",
    "trailing semicolon": "for i in range(20):\n    pass\ni;",
    "semicolon before a comment": "for i in range(20):\n    pass\ni;  # quiet",
    "last value is None": "for i in range(20):\n    pass\nNone",
    "expression in a loop is not shown": "for i in range(20):\n    i",
    "comprehension as the last value": "[i * i for i in range(20)]",
    "string as the only statement": "'text'",
    "only a comment": "# nothing",
    "printing": "for i in range(20):\n    print(i)\n    print(-i, file=sys.stderr)",
    "display": "for i in range(3):\n    display(i)",
    "top-level await": "for i in range(20):\n    await asyncio.sleep(0)\nawait asyncio.sleep(0, 'done')",
    "async for": "async for i in ticks(20):\n    log.append(i)\nelse:\n    log.append('else')",
    "async comprehension": "[i async for i in ticks(20)]",
    "shell line": "for i in range(2):\n    !echo hello {i}\nfound = !echo captured",
    "line magic": "for i in range(2):\n    %env MEMLENS_SAMENESS={i}\nname = %env MEMLENS_SAMENESS",
    "break and else": """
        for i in range(20):
            if i == 12:
                break
        else:
            log.append("not reached")
        for j in range(20):
            if j % 2:
                continue
        else:
            log.append("else")
    """,
    "while and else": "n = 0\nwhile log.append(n) or n < 20:\n    n += 1\nelse:\n    log.append('else')",
    "walrus": "items = iter(range(1, 20))\nwhile (n := next(items, 0)):\n    pass\n[last := i for i in range(20)]",
    "while with continue": "n = 0\nwhile log.append(n) or n < 20:\n    if (n := n + 1) % 2:\n        continue\n    n",
    "while whose test fails": "n = 20\nwhile 1 / n:\n    n -= 1",
    "drained generator": "sorted(numbers(50), key=abs), sum(map(abs, range(30))), dict(map(divmod, [7], [2]))",
    "drained items are freed in order": "max(map(lambda item: item.n, Source(30)))",
    "drain of something else": "len(list(Source(30)))",
    "shadowed drain": "def sum(items):\n    return type(items).__name__, next(items)\nsum(numbers(50))",
    "empty loop binds nothing": "for never in []:\n    pass",
    "unpacking targets": "box = {}\nfor a, (box['b'], *c) in [(i, (i, i, i)) for i in range(20)]:\n    pass",
    "starred iterable": "for i in *range(10), *range(10):\n    log.append(i)",
    "loop on one line": "for i in range(20): log.append(i); log.append(-i)",
    "items are fetched and freed in order": "for item in Source(300):\n    log.append(item.n)",
    "deleted item is freed at once": "for item in Source(300):\n    del item\n    log.append('deleted')",
    "comprehension frees its items": "[log.append('body') for item in Source(30)];",
    "break leaves the rest": "it = iter(range(10**5))\nfor i in it:\n    if i == 70_001:\n        break\nnext(it)",
    "break closes a generator": "for i in numbers(50):\n    if i == 20:\n        break\nlog.append('after')",
    "body advances the iterator": "it = iter(range(50_000))\nfor i in it:\n    last = next(it)\ni, last",
    "list grows while iterated": "todo = [0]\nfor i in todo:\n    if i < 5000:\n        todo.append(i + 1)\nlen(todo)",
    "getitem protocol": """
        class Old:
            def __getitem__(self, i):
                return range(20)[i]
        for i in Old():
            log.append(i)
    """,
    "iterator without __iter__": """
        class Cursor:
            left = 20
            def __next__(self):
                self.left -= 1
                if self.left < 0:
                    raise StopIteration
        class Table:
            def __iter__(self):
                return Cursor()
        for row in Table():
            log.append(row)
    """,
    "generator expression stays lazy": "lazy = (log.append(i) for i in range(20))\nnext(lazy)",
    "class body": "class Table:\n    rows = []\n    for i in range(20):\n        rows.append(i)\nsorted(vars(Table))",
    "docstring": "def f():\n    'Doc.'\n    for i in range(20):\n        pass\n    return locals()\nf.__doc__, f()",
    "shadowed builtins": "iter = next = len = zip = map = enumerate = None\nfor i in range(20):\n    pass",
    "names a profiler might use": "tracker = report = run = memlens = _memlens = 1\nfor i in range(20):\n    pass",
    "namespace seen from inside": "for i in range(20):\n    log.append(sorted(n for n in globals() if 'lens' in n))",
    "multi-line string": "for i in range(20):\n    text = '''a\n%%memlens\n  b'''\ntext",
    "non-ASCII text": "größe = 'é'; sizes = [größe * i for i in range(20)]",
    "collector settings": "for i in range(20):\n    pass\ngc.isenabled(), gc.get_threshold(), gc.get_debug()",
    "random state": LEAK + "    log.append((random.random(), np.random.rand()))",
    "order in a leaking loop": "kept = []\nfor item in Source(40):\n    kept.append(np.ones(250_000))\n    del item",
    "locals of a leaking function": """
        def collect():
            kept = []
            for i in range(40):
                item = Item(i)
                kept.append(np.ones(250_000))
                del item
                log.append("deleted")
            return len(kept)
        collect()
    """,
    "error in the body": "for i in range(20):\n    share = 1 / (10 - i)",
    "error in a function": "def f(i):\n    return [1][i // 10]\nfor i in range(20):\n    f(i)",
    "error in the iterator": "for i in numbers(20, fail_at=10):\n    pass",
    "error in a comprehension": "shares = [1 / (10 - i) for i in range(20)]",
    "error after a leak": LEAK + "    assert i < 30, 'too many'",
    "chained error": "for i in range(20):\n  try:\n    {}[i]\n  except KeyError as e:\n    raise OSError from e",
    "not iterable": "for i in 5:\n    pass",
    "not async iterable": "async for i in range(5):\n    pass",
    "dict changed while iterated": "d = {0: 0}\nfor k in d:\n    d[k + 1] = 0",
    "StopIteration in the body": "for i in range(20):\n    next(iter([]))",
    "syntax error": "log.append('ran')\nfor i in range(20)\n    pass",
    # Last, because the kernel remembers the import for every later cell.
    "future import": "from __future__ import annotations\nfor i in range(20):\n    pass\ndef f(a: Missing): ...",
}

NAMESPACE = "{name: repr(value) for name, value in globals().items()}"
RANDOM_STATE = "[random.random(), np.random.rand()]"
HISTORY = re.compile(r"In|Out|_[iod]h|_i+|_i?\d+|___?")


@pytest.fixture(scope="module")
def kernels():
    with Kernel() as plain, Kernel() as profiling:
        profiling.run("%load_ext jupyter_memlens")
        yield plain, profiling


def traceback_lines(outcome):
    """The number and text of the line that each frame points at, except line 1, which differs by design."""
    text = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(outcome.reply.get("traceback", [])))
    return re.findall(r"^-*> *(\d+ (?!#|'%%).*)|(, line \d+)", text, re.MULTILINE)


def observe(kernel, cell):
    kernel.run(SETUP)
    outcome = kernel.attempt(cell)
    namespace = {name: text for name, text in kernel.value(NAMESPACE).items() if not HISTORY.fullmatch(name)}
    return {
        "status": outcome.reply["status"],
        "error": (outcome.error, re.sub(r"\(\d+\.py", "(", outcome.reply.get("evalue", ""))),
        "traceback": traceback_lines(outcome),
        "streams": (outcome.stream("stdout"), outcome.stream("stderr")),
        "result": [content["data"] for content in outcome.contents("execute_result")],
        "own displays": [bundle for bundle in outcome.displays if bundle.get("text/plain", "").isdigit()],
        "Out": kernel.value("[repr(value) for value in Out.values()]"),
        "namespace": {name: re.sub(r" at 0x\w+", "", text) for name, text in namespace.items()},
        "random state": kernel.value(RANDOM_STATE),
    }


@pytest.mark.parametrize("name", CELLS)
def test_cell_behaves_as_without_the_magic(kernels, name):
    plain, profiling = kernels
    cell = source(CELLS[name])
    assert observe(profiling, "%%memlens\n" + cell) == observe(plain, "# keeps the line numbers equal\n" + cell)


def test_error_aborts_the_cells_queued_behind_it(fresh_kernel):
    cells = ["%%memlens\nfor i in range(20):\n    time.sleep(0.02)\n1 / 0", "reached = True"]
    for cell in cells:
        fresh_kernel.client.execute(cell, stop_on_error=True)
    replies = [fresh_kernel.client.get_shell_msg(timeout=60) for _ in cells]
    assert [reply["content"]["status"] for reply in replies] == ["error", "aborted"]


def test_function_from_a_profiled_cell_runs_in_a_worker_without_this_package(kernel):
    pytest.importorskip("cloudpickle")
    kernel.profile("""
        def triangle(n):
            total = 0
            for i in range(n):
                total += sum([1 for _ in range(i)])
            return total

        triangle(20)
    """)
    kernel.run("""
        import cloudpickle, subprocess
        code = "import pickle, sys; sys.modules['jupyter_memlens'] = None; print(pickle.load(sys.stdin.buffer)(5))"
        worker = subprocess.run([sys.executable, "-c", code], input=cloudpickle.dumps(triangle), capture_output=True)
    """)
    assert kernel.value("(worker.stdout + worker.stderr).decode().strip()") == "10"


def test_function_from_a_profiled_cell_keeps_its_source_and_bytecode(kernel):
    definition = "def count(n):\n    for i in range(n):\n        pass\n"
    kernel.run(definition + "ordinary = count")
    kernel.profile(definition + "count(20)")
    assert kernel.value("__import__('inspect').getsource(count)") == definition
    assert kernel.value("count.__code__.co_code == ordinary.__code__.co_code")


def test_training_gives_the_same_weights_and_random_state(torch_kernel):
    start = "torch.manual_seed(1)\nnet[0].reset_parameters()\nnet[2].reset_parameters()"
    training = """
        scores = []
        for i in range(40):
            opt.zero_grad()
            net(nn.functional.dropout(x)).square().mean().backward()
            opt.step()
            scores.append(net(x).mean())
    """
    state = "[p.sum().item() for p in net.parameters()] + [torch.rand(1).item()]"
    torch_kernel.run(start)
    torch_kernel.run(training)
    plain = torch_kernel.value(state)
    torch_kernel.run(start)
    assert torch_kernel.profile(training)["leak"] is True
    assert torch_kernel.value(state) == plain
