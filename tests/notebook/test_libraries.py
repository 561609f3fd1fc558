"""`top`, `why`, `auto` and runs on the objects of the libraries that are known."""

import pytest
from support.cells import MB

RESIDENT = "__import__('psutil').Process().memory_info().rss"
TRAINED = """
    import torch
    model = torch.nn.Sequential(*[torch.nn.Linear(1000, 1000) for _ in range(5)])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    out = model(torch.ones(4, 1000))
    loss = out.sum()
"""


def top(kernel, name=""):
    return kernel.report(f"jupyter_memlens.top({name and repr(name)})")


def sizes(report):
    return {finding["holder"]: finding["kept_bytes"] for finding in report["findings"]}


def why(kernel, expression):
    return kernel.run(f"%memlens why {expression}").displays[0]["application/vnd.jupyter-memlens.report+json"]


def test_jax_arrays_are_sized_once_on_each_device_and_nothing_waits_for_them(start_kernel):
    pytest.importorskip("jax")
    kernel = start_kernel(env={"XLA_FLAGS": "--xla_force_host_platform_device_count=2"})
    kernel.run("""
        import jax, jax.numpy as jnp, numpy as np, jupyter_memlens
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        mesh = Mesh(np.array(jax.devices()), ("rows",))
        plain = jnp.ones((10_000, 1000)).block_until_ready()
        same = np.asarray(plain)
        sharded = jax.device_put(jnp.ones((5000, 1000)) * 2, NamedSharding(mesh, PartitionSpec("rows")))
        deleted = jnp.ones((5000, 1000))
        deleted.delete()
        slow = jax.jit(lambda x: jax.lax.fori_loop(0, 100_000, lambda _, y: jnp.tanh(y @ y), x))(jnp.ones((1000, 1000)))
    """)
    report = top(kernel)
    assert sizes(report) == pytest.approx({"plain": 40 * MB, "sharded": 20 * MB, "slow": 4 * MB}, rel=0.02)
    assert report["findings"][0]["shared_with"] == ["same"]
    assert kernel.value("slow.is_ready()") is False

    kernel.run("%memlens auto on")
    kernel.run("kept = []")
    remarks = [kernel.run("kept.append(jax.device_put(np.ones(10_000_000, 'f4')))").text for _ in range(3)]
    assert "`kept[*]`" in remarks[-1]

    kernel.profile("for _ in range(10):\n    pass")
    assert kernel.value("len(jax._src.monitoring.get_event_duration_listeners())") == 0


@pytest.mark.linux_probes
def test_what_arrows_pool_keeps_is_free_memory_and_is_returned(fresh_kernel):
    pytest.importorskip("pyarrow")
    kernel = fresh_kernel
    make = "df = pa.table({'n': pc.add(pa.array(np.arange(15_000_000)), 1)}).to_pandas(types_mapper=pd.ArrowDtype)"
    kernel.run(f"import pandas as pd, pyarrow as pa, pyarrow.compute as pc\n{make}")
    before = kernel.value(RESIDENT)
    outcome = kernel.run("\n".join(why(kernel, "df")["statements"]))
    assert before - kernel.value(RESIDENT) == pytest.approx(120 * MB, rel=0.15)
    assert outcome.text.strip() == ""

    kernel.run(f"{make}\ndel df")
    free = {part["name"]: part for part in top(kernel)["remainder"]}["free but not returned"]
    assert free["kept_bytes"] > 100 * MB
    assert "Arrow's memory pool" in free["detail"]
    before = kernel.value(RESIDENT)
    kernel.run("%memlens release")
    assert before - kernel.value(RESIDENT) == pytest.approx(free["kept_bytes"], rel=0.2)


@pytest.mark.linux_probes
def test_a_polars_frame_opens_by_column_and_a_slice_counts_all_that_it_pins(fresh_kernel):
    pytest.importorskip("polars")
    kernel = fresh_kernel
    kernel.run("""
        import polars as pl
        df = pl.select(number=pl.int_range(2_000_000)).with_columns(text=pl.col("number").cast(pl.String) + "x" * 20)
    """)
    columns = sizes(top(kernel, "df"))
    assert list(columns) == ["df['text']", "df['number']"]
    assert columns["df['number']"] == pytest.approx(16 * MB, rel=0.01)
    assert top(kernel, "df['text']")["summary"].startswith("`df['text']` holds 8")
    whole = sizes(top(kernel))["df"]
    kernel.run("head = df.head(5)\ndel df")
    assert sizes(top(kernel))["head"] == pytest.approx(whole, rel=0.01)


def test_a_pandas_column_that_top_lists_can_be_opened_and_dropped(kernel):
    pytest.importorskip("pandas")
    kernel.run(
        "import pandas as pd\ndf = pd.DataFrame({'a': np.ones(10**6), 'b': 2.0, 'text': 'twenty letters or so'})"
    )
    for finding in top(kernel, "df")["findings"]:
        kernel.run("whole = df.copy()")
        kernel.run(finding["advice"].split("`")[1].replace("df", "whole", 1))
        assert kernel.value("whole.shape[1]") < 3
    assert top(kernel, "df['text']")["summary"].startswith("`df['text']` holds ")
    assert top(kernel, "df['a']")["summary"].startswith("`df['a']` holds ")


@pytest.mark.parametrize("deletion", ["del model", "model = None", "del model, out, loss"])
def test_the_weights_of_a_deleted_model_are_shown_as_such_and_why_frees_them(torch_kernel, deletion):
    kernel = torch_kernel
    kernel.run(TRAINED)
    kernel.run(f"import weakref\nweight = weakref.ref(model[0].weight)\n{deletion}")
    row = top(kernel)["findings"][0]
    assert row["evidence"] == ["the weights of a deleted model"]
    assert {row["holder"], *row["shared_with"]} == (
        {"optimizer"} if "out" in deletion else {"optimizer", "out", "loss"}
    )
    assert row["kept_bytes"] == pytest.approx(20 * MB, rel=0.25)
    assert (row["parts"][0]["name"], row["parts"][0]["detail"]) == ("[1000, 1000]", "5 Parameters")
    report = why(kernel, "model")
    assert report["summary"].startswith("`model` is gone. The weights of a deleted model still take 20 MB")
    kernel.run("\n".join(report["statements"]))
    assert kernel.value("weight() is None")


def test_why_of_a_deleted_variable_leads_to_the_object_that_lost_its_name(kernel):
    kernel.run("images = np.ones(5_000_000)\nby_split = {'train': images}\nrecent = [images, 1]\ndel images")
    assert "data that they share (ndarray)" in top(kernel)["summary"]
    report = why(kernel, "images")
    assert [finding["holder"] for finding in report["findings"]] == ["by_split['train']", "recent[0]"]
    kernel.run("\n".join(report["statements"]))
    assert "no variable named 'images'" in kernel.attempt("%memlens why images").reply["evalue"]


def test_a_library_that_is_not_known_gets_a_description_and_no_guess(start_kernel, tmp_path):
    (tmp_path / "stranger-1.dist-info").mkdir()
    (tmp_path / "stranger-1.dist-info/RECORD").write_text("stranger.py,,")
    (tmp_path / "stranger.py").write_text(
        "class Client:\n"
        "    def __init__(self):\n        self._seen = []\n"
        "    def fetch(self):\n        self._seen.append(bytearray(b'x' * 2_000_000))\n"
    )
    kernel = start_kernel(env={"PYTHONPATH": str(tmp_path)})
    kernel.run("import stranger\nclient = stranger.Client()")
    finding = kernel.profile("for _ in range(30):\n    client.fetch()")["findings"][0]
    assert (finding["leak"], finding["holder"], finding["advice"]) == (True, "client._seen[*]", "")
    assert "The library stranger keeps this memory" in " ".join(finding["evidence"])
