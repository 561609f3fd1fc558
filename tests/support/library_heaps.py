"""Random data of the libraries that have allocators of their own, and what deleting each name really frees.

Run as a script with seeds, it prints JSON. These libraries do not survive a fork, so the names are deleted in turn.
"""

import ctypes
import gc
import json
import os
import random
import sys

import psutil

SETUP = """
import jax.numpy as jnp, numpy as np, pandas as pd, polars as pl, pyarrow as pa, pyarrow.compute as pc, jupyter_memlens

def texts(rows):
    return pc.binary_join_element_wise(pa.array(np.arange(rows)).cast(pa.string()), "twenty letters or so", " ")
"""
DATA = [
    "jnp.arange({n} * 250_000.0).block_until_ready()",
    "pa.table(dict(n=pc.add(pa.array(np.arange({n} * 125_000)), 1)))",
    "texts({n} * 30_000)",
    "pd.DataFrame(dict(text=texts({n} * 30_000).to_pandas()))",
    "pl.select(n=pl.int_range({n} * 125_000))",
    "pl.select(text=pl.int_range({n} * 25_000).cast(pl.String) + 'twenty letters or so')",
]
FORMS = ["{data}", "{data}", "[{a}, {data}]", "{a}[1:5]", "dict(one={a}, own={data})", "{data}[:3]"]


def program(seed):
    chance = random.Random(seed)
    values = {}
    for index, data in enumerate(chance.sample(DATA, len(DATA)) + chance.sample(DATA, 2)):
        sliceable = [name for name, value in values.items() if not value.startswith(("[", "dict"))]
        form = chance.choice(FORMS) if index else "{data}"
        size = chance.randint(30, 50)
        values[f"v{index}"] = form.format(data=data.format(n=size), a=chance.choice(sliceable or [""]))
    return values


def resident():
    gc.collect()
    sys.modules["pyarrow"].default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def examine(seed, namespace):
    values = program(seed)
    for name, value in values.items():
        exec(f"{name} = {value}", namespace)
    for name in random.Random(seed).sample(list(values), len(values)):
        rows = eval("jupyter_memlens.top()", namespace).findings
        said = sum(row.kept_bytes for row in rows if row.holder == name and not row.shared_with)
        before = resident()
        del namespace[name]
        yield {"name": name, "code": values, "said": said, "freed": before - resident()}


if __name__ == "__main__":
    os.environ["_RJEM_MALLOC_CONF"] = "dirty_decay_ms:0,muzzy_decay_ms:0"  # polars then returns memory at once
    namespace = {"__name__": "__main__"}
    exec(SETUP, namespace)
    gc.freeze()  # so that the collections take no time
    print(json.dumps([step for seed in sys.argv[1:] for step in examine(int(seed), namespace)]))
