"""`top` ranks variables by what dropping them would free, and adds up to the process."""

import pytest
from support.cells import MB

TRAPS = """
    calls = []

    class Trap:
        def __init__(self):
            self.data = np.ones(1_000_000)
        def __sizeof__(self): calls.append("sizeof"); return 1
        def __repr__(self): calls.append("repr"); return "trap"
        def __len__(self): calls.append("len"); return 1
        def __iter__(self): calls.append("iter"); return iter(())
        def __getitem__(self, key): calls.append("item")
        def __getattr__(self, name): calls.append(name); raise AttributeError(name)
        @property
        def nbytes(self): calls.append("nbytes"); return 1

    trap = Trap()
    keyed = {Trap(): trap}
"""


def top(kernel, argument=""):
    return kernel.report(f"jupyter_memlens.top({argument})")


def rows(report, smallest=MB):
    """Megabytes by the names that must all go."""
    large = [each for each in report["findings"] if each["kept_bytes"] >= smallest]
    return {", ".join([each["holder"], *each["shared_with"]]): each["kept_bytes"] / MB for each in large}


def about(expected):
    return pytest.approx(expected, rel=0.05)


def test_a_view_counts_its_base_and_shared_memory_is_one_row(kernel):
    kernel.run("""
        view = np.ones(5_000_000)[:10]
        data = np.ones(3_000_000)
        both = {"data": data, "own": np.ones(1_000_000)}
        corner = data[:5]
    """)
    report = top(kernel)
    assert rows(report) == about({"view": 40, "data, both, corner": 24, "both": 8})
    assert (report["kind"], report["leak"]) == ("top", None)
    assert "cut from" in report["findings"][0]["evidence"][0]


def test_rows_and_remainder_add_up_to_the_process(kernel):
    kernel.run("data = np.ones(10_000_000)\nimport psutil")
    report = top(kernel)
    held = kernel.value("(lambda m: m.rss - getattr(m, 'shared', 0))(psutil.Process().memory_info())")
    assert sum(each["kept_bytes"] for each in report["findings"] + report["remainder"]) == pytest.approx(held, rel=0.1)
    assert any("libraries" in each["name"] for each in report["remainder"])
    assert "libraries" in kernel.run("%memlens top").text


@pytest.mark.linux_probes
def test_untouched_pages_and_mapped_files_take_no_memory(kernel):
    kernel.run("""
        untouched = np.empty(50_000_000)
        np.ones(2_000_000).tofile("data.bin")
        mapped = np.memmap("data.bin", dtype=float)
        mapped.sum();
    """)
    assert rows(top(kernel), smallest=5 * MB) == {}


def test_torch_model_optimizer_and_graph(torch_kernel):
    torch_kernel.run("""
        model = nn.Sequential(nn.Linear(1000, 2000), nn.Tanh())
        adam = torch.optim.Adam(model.parameters())
        model(torch.ones(1, 1000)).sum().backward()
        adam.step()
        loss = model(torch.ones(3000, 1000)).sum()
    """)
    report = top(torch_kernel)
    assert rows(report) == about({"loss": 36, "adam": 16, "model, adam, loss": 16})
    assert report["findings"][0]["parts"][0]["name"] == ".grad_fn"


def test_a_deep_graph_is_sized_and_can_still_be_freed(torch_kernel):
    torch_kernel.run("total, one = 0, torch.ones((), requires_grad=True)\nfor i in range(50_000): total = total + one")
    assert rows(top(torch_kernel), smallest=10_000)["total"] > 0
    torch_kernel.run("del total")


def test_pandas_frame_is_opened_by_column(kernel):
    kernel.run("""
        import pandas as pd
        frame = pd.DataFrame({"n": np.ones(2_000_000, dtype="int32"), "x": np.ones(2_000_000)})
    """)
    assert rows(top(kernel)) == about({"frame": 24})
    assert rows(top(kernel, "'frame'")) == about({"frame['x']": 16, "frame['n']": 8})


def test_arrow_polars_and_sparse_matrices(start_kernel):
    for module in ("pyarrow", "polars", "scipy"):
        pytest.importorskip(module)
    kernel = start_kernel()
    kernel.run("""
        import jupyter_memlens, numpy as np, polars as pl, pyarrow as pa, pyarrow.compute as pc, scipy.sparse
        table = pa.table({"a": pc.add(pa.array(np.arange(3_000_000)), 1)})
        head = table.slice(0, 10)
        frame = pl.select(n=pl.int_range(2_000_000), m=pl.int_range(2_000_000, dtype=pl.Int32)).rechunk()
        column = frame.select("n")
        matrix = scipy.sparse.identity(1_250_000, format="csr")
    """)
    assert rows(top(kernel)) == about({"table, head": 24, "matrix": 20, "frame, column": 16, "frame": 8})


def test_images_and_forests(fresh_kernel):
    pytest.importorskip("sklearn")
    fresh_kernel.run("""
        import pickle
        from PIL import Image
        from sklearn.ensemble import RandomForestRegressor
        image = Image.new("RGB", (2000, 2000), "red")
        forest = RandomForestRegressor(5).fit(np.arange(20_000.0)[:, None], np.arange(20_000.0))
    """)
    assert rows(top(fresh_kernel)) == about(
        {"image": 16, "forest": fresh_kernel.value("len(pickle.dumps(forest))") / MB}
    )


def test_what_the_notebook_keeps_has_rows(fresh_kernel):
    number = fresh_kernel.run("np.ones(3_000_000)").reply["execution_count"]
    fresh_kernel.attempt("def fail():\n    batch = np.ones(2_000_000)\n    1 / 0\nfail()")
    fresh_kernel.run("""
        import matplotlib.pyplot as plt
        plt.switch_backend("agg")
        plt.figure().add_subplot().imshow(np.ones((1100, 1100)));
    """)
    found = rows(top(fresh_kernel), smallest=8 * MB)
    assert found == about({f"Out[{number}]": 24, "the last traceback": 16, "open figure 1": 10})


def test_a_variable_is_opened_and_its_members_keep_their_other_holders(kernel):
    kernel.run("""
        data = np.ones(2_000_000)
        results = {"data": data, "history": [np.ones(100_000) for _ in range(30)], "n": 3}
        alias = results
    """)
    report = top(kernel, "'results'")
    assert rows(report) == about({"results['history']": 24, "results['data'], data": 16})
    assert report["findings"][0]["parts"][0]["detail"].startswith("30")
    assert "results['history']" in kernel.run("%memlens top results  # what is in it?").text


def test_a_librarys_cache_is_named(kernel):
    kernel.run("import colorsys\ndata = np.ones(2_000_000)\ncolorsys.cache = {'key': (1, data)}")
    found = rows(top(kernel))
    kernel.run("del colorsys.cache")
    assert found == about({"data, colorsys.cache": 16})


def test_many_shared_objects_are_sampled(kernel):
    kernel.run("rows = [float(i) for i in range(1_000_000)]\nhalf = rows[::2]")
    report = top(kernel)
    assert rows(report) == about({"rows": 24.4, "rows, half": 16, "half": 4})
    assert any("sampled" in note for note in report["notes"])


@pytest.mark.parametrize("command", ["top", "top 'trap'", "top # all", "top keyed", "why trap", "why trap.data"])
def test_none_of_the_users_code_is_run(kernel, command):
    kernel.run(TRAPS)
    assert "8.0 MB" in kernel.run(f"%memlens {command}").text
    assert kernel.value("calls") == []


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("top trapp", "Did you mean 'trap'?"),
        ("why", "as in"),
        ("why trap.nbytes", "code computes it"),
        ("why trap[0]", "code computes it"),
        ("why trap.load()", "would have to be run"),
        ("why keyed[trap]", "not a constant"),
        ("why trap data", "not an expression"),
    ],
)
def test_a_mistake_gets_a_clear_error(kernel, command, said):
    kernel.run(TRAPS)
    outcome = kernel.attempt(f"%memlens {command}")
    assert outcome.error == "UsageError"
    assert said in outcome.reply["evalue"]
    assert kernel.value("calls") == []


def test_report_is_saved_and_loaded_whole(kernel):
    kernel.run("data = {'a': np.ones(1_000_000)}\nreport = jupyter_memlens.top()\nreport.save('top.html')")
    assert kernel.report("jupyter_memlens.load('top.html')") == kernel.report("report")
