"""Random heaps of aliases, views, nesting and cycles, and what deleting names from one really frees.

Run as a module with a seed, it prints JSON. Each deletion happens in a forked copy, and is read from the allocators.
"""

import gc
import importlib.util
import json
import os
import random
import re
import sys
import tempfile

from support.malloc import malloc_in_use

SETUP = """
import collections, numpy as np, jupyter_memlens

class Box:
    def __init__(self, *items):
        self.items = items

class Slots:
    __slots__ = "left", "right"
    def __init__(self, left, right):
        self.left, self.right = left, right

def closure(kept):
    return lambda: kept
"""
DATA = [
    "np.ones({n} * 125_000)",
    "np.ones({n} * 125_000)[:10]",
    "bytearray(b'x' * {n} * 1_000_000)",
    "[np.ones(2500) for _ in range({n} * 50)]",
    "[float(i) for i in range(200_000)]",
    "{{str(i): i for i in range(70_000)}}",
    "np.array([b'x' * (5000 + i) for i in range({n} * 200)], dtype=object)",
]
TENSORS = [
    "torch.ones({n} * 250_000)",
    "torch.ones({n} * 250_000)[:3].detach()",
    "torch.ones({n} * 250_000).numpy()",
    "torch.from_numpy(np.ones({n} * 125_000))",
    "torch.ones({n} * 250_000, requires_grad=True).exp().sum()",
]
SHARING = [
    "{new} = {a}",
    "{new} = [{a}, {data}]",
    "{new} = dict(one={a}, two={b}, own={data})",
    "{new} = Box({a}, ({b},))",
    "{new} = Slots({a}, {data})",
    "{new} = closure({a})",
    "{new} = collections.OrderedDict(x={a}, y={data})",
    "{new} = [{a}, {data}]; {new}.append({new})",
    "{new} = {a}[1:3] if hasattr({a}, 'ndim') and {a}.ndim else ({a},)",
    "{new} = list({a}) if isinstance({a}, list) else {data}",
    "{new} = Box({data}); {new}.other = Box({a}, {new})",
]


def program(seed, with_torch):
    """Its statements, and the names that they make."""
    chance = random.Random(seed)
    lines, names = [SETUP, "import torch" * with_torch], []
    for index in range(9):
        data = chance.choice(DATA + TENSORS * with_torch).format(n=chance.randint(6, 14))
        form = chance.choice(SHARING) if index > 1 and chance.random() < 0.75 else "{new} = {data}"
        a, b = (chance.choice(names or [""]) for _ in "ab")
        lines.append(form.format(new=f"v{index}", data=data, a=a, b=b))
        names.append(f"v{index}")
    return "\n".join(lines), names


def allocated():
    """Resident memory would not do: a few survivors keep Python from giving a whole arena back."""
    gc.collect()
    with tempfile.TemporaryFile("w+") as statistics:
        os.dup2(statistics.fileno(), 2)
        sys._debugmallocstats()
        statistics.seek(0)
        small = re.search(r"bytes in allocated blocks *= *([\d,]+)", statistics.read())[1]
    return int(small.replace(",", "")) + malloc_in_use()


def freed_by(statements, namespace):
    reading, writing = os.pipe()
    if os.fork() == 0:
        try:
            before = allocated()
            exec("\n".join(statements), namespace)
            os.write(writing, str(before - allocated()).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.wait()
    with open(reading) as answer:
        return int(answer.read())


def examine(seed, with_torch):
    code, names = program(seed, with_torch)
    namespace = {"__name__": "__main__"}
    exec(code, namespace)
    rows = [
        {"names": [each.holder, *each.shared_with], "size": each.kept_bytes}
        for each in eval("jupyter_memlens.top()", namespace).findings
        if each.holder in names
    ]
    for row in rows:
        row["freed"] = freed_by([f"del {name}" for name in row["names"] if name in names], namespace)
    asked = random.Random(seed).choice(names)
    why = eval(f"jupyter_memlens.why({asked})", namespace)
    size = sum(row["size"] for row in rows if asked in row["names"])
    left = sum(float(figure) * 1e6 for figure in re.findall(r"([\d.]+) MB of it stays", " ".join(why.notes)))
    answer = {"size": size, "statements": why.statements, "freed": freed_by(why.statements, namespace), "left": left}
    namespace.clear()
    return {"code": code, "rows": rows, "why": answer}


if __name__ == "__main__":
    with_torch = importlib.util.find_spec("torch") is not None
    exec(SETUP + "import torch; torch.set_num_threads(1)" * with_torch, {})
    gc.freeze()  # so that the collections take no time
    print(json.dumps([examine(int(seed), with_torch) for seed in sys.argv[1:]]))
