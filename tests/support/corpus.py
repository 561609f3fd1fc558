"""Cells that have to do exactly the same with the magic as without it."""

from support.cells import LEAK

SETUP = """
    %reset -f
    import asyncio, gc, random, signal, sys, threading, time, warnings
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
    "a range's iterator is used again": "it = iter(range(40))\nfor i in it:\n    if i == 20: break\nnext(it)",
    "a range that falls": "[i for i in range(2**64, 2**64 - 90, -3)]",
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
    "comprehension variable that is also a global": """
        k, rows = 7, []
        for i in range(3):
            rows.append([
                k
                for k in range(3)])
    """,
    "dict comprehension that shadows the loop variable": """
        for i in range(3):
            log.append({
                i: i * i
                for i in range(4)})
            log.append(i)
    """,
    "comprehension in a class body": """
        k = 7
        class Table:
            rows = [
                k
                for k in range(3)]
        log.append(Table.rows)
    """,
    "dict from locals()": """
        class Model:
            def __init__(self, width=3):
                self.config = locals()
                self.config.pop("self")
                for layer in range(20):
                    total = layer
        log.append(sorted(Model().config))
    """,
    "loop over vars()": """
        def names(a=1, b=2, c=3):
            found = []
            for name in (config := vars()):
                found.append(name)
            return found
        log.append(names())
    """,
    "nonlocal counter of another thread": """
        def count():
            total = 0
            def add():
                nonlocal total
                for _ in range(20_000):
                    total += 1
            thread = threading.Thread(target=add)
            thread.start()
            while thread.is_alive():
                idle = 1
            return total
        sys.setswitchinterval(1e-5)
        log.append(count())
        sys.setswitchinterval(0.005)
    """,
    "array resized in place": """
        def grow(n):
            a = np.zeros(4)
            for i in range(3):
                a.resize(n + i)
            return a.size
        log.append(grow(8))
    """,
    "array resized at the top level": "a = np.zeros(4)\na.resize(8)\nfor i in range(3):\n    a.resize(9 + i)",
    "reference counts in a called function": """
        def counts():
            item = object()
            for i in range(14):
                log.append(sys.getrefcount(item))
        counts()
    """,
    "called loop frees its items and closes its generator in order": """
        def drain():
            for item in Source(20):
                del item
                log.append("deleted")
            for i in numbers(50):
                if i == 30:
                    break
            log.append("after")
            for i in numbers(50):
                if i == 30:
                    return log.append("returning")
        drain()
        log.append("returned")
    """,
    "error in a called iterator": "def read():\n    for i in numbers(50, fail_at=30):\n        pass\nread()",
    "called loop with else": """
        def search(n):
            for i in range(n):
                if i == 25:
                    break
            else:
                return "none"
            return i
        log.append((search(20), search(30)))
    """,
    "callback of a library": "import re\nlog.append(re.sub('.', lambda match: log.append(match[0]) or 'x', 'a' * 20))",
    "half-built result goes before the handler": """
        try:
            items = [Item(1 // (5 - i)) for i in range(20)]
        except ZeroDivisionError:
            log.append("handling")
    """,
    "order in a dict comprehension": "pairs = {log.append(i): log.append(-i) for i in range(9)}",
    "set comprehension": "odd = {i % 2 for i in range(9)}",
    "unhashable item": "found = {[i] for i in range(20)}",
    "drained into a list": "items = list(map(Item, range(20)))\nitems = len(items)",
    "tracer that called code installs": """
        def tracer(frame, event, argument):
            pass
        def install():
            sys.settrace(tracer)
        def run():
            for i in range(20):
                install()
                log.append(sys.gettrace() is tracer)
                sys.settrace(None)
        run()
    """,
    "long expression": "for i in range(3):\n    total = " + " + ".join(["i"] * 320),
    "long expression around a comprehension": "total = sum([i for i in range(20)])" + " + 1" * 600,
    "global in a nested loop": "for a in range(3):\n    for b in range(3):\n        global best; best = b",
    "warning in a nested loop": "for a in range(3):\n    for b in range(3):\n        same = b is 1",
    "deep blocks": "".join(" " * depth + f"for i{depth} in [0]:\n" for depth in range(18)) + " " * 18 + "pass",
    # Last, because the kernel remembers the import for every later cell.
    "future import": "from __future__ import annotations\nfor i in range(20):\n    pass\ndef f(a: Missing): ...",
}
