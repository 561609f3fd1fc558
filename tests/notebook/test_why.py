"""`why` gives every path that keeps an object, and statements that really free it."""

import pytest
from support.cells import MB
from support.kernel import source

TRAINED = """
    import weakref
    model = nn.Sequential(nn.Linear(1000, 1000))
    adam = torch.optim.Adam(model.parameters())
    loss = model(torch.ones(1, 1000)).sum()
    loss.backward()
    adam.step()
    results = {"best": model, "score": 0.9}
    weights = model.state_dict()
    alive = weakref.ref(model[0].weight.untyped_storage())
"""
KEEPERS = {
    "an alias": ("other = data", "other"),
    "a view": ("corner = data[:2]", "corner.base"),
    "a list": ("runs = [1, data]", "runs[1]"),
    "a dict under two names": ("runs = same = {('a', 1): {'x': data}}", "runs[('a', 1)]['x']"),
    "an attribute": ("class Run: pass\nrun = Run()\nrun.data = data", "run.data"),
    "a class": ("class Run:\n    cache = data\nrun = Run()", "Run.cache"),
    "a closure": ("def make(kept): return lambda: kept\nget = make(data)", "get.<closure kept>"),
    "a default": ("def get(kept=data): pass", "get.__defaults__[0]"),
    "a generator": ("items = (lambda kept: (yield))(data)", "items.<"),
    "many items": ("copies = [data] * 20", "copies[0]"),
    "a cycle": ("ring = [data]\nring.append(ring)", "ring[0]"),
}


def why(kernel, expression):
    return kernel.report(f"jupyter_memlens.why({expression})")


def holders(report):
    return [each["holder"] for each in report["findings"]]


def follow(kernel, report):
    kernel.run("\n".join(report["statements"]))


def test_trained_model_is_kept_by_optimizer_dict_result_graph_and_state(torch_kernel):
    torch_kernel.run(TRAINED)
    number = torch_kernel.run("model").reply["execution_count"]
    report = why(torch_kernel, "model")
    roots = {each["path"][0]["step"] for each in report["findings"]}
    assert roots == {"model", "adam", "results", f"Out[{number}]", "loss", "weights"}
    assert "results['best']" in holders(report)
    assert all(hop["reason"] for each in report["findings"] for hop in each["path"])
    assert "`del model` alone frees nothing" in report["summary"]
    follow(torch_kernel, report)
    assert torch_kernel.value("[alive() is None, results]") == [True, {"score": 0.9}]


@pytest.mark.parametrize("name", KEEPERS)
def test_following_the_statements_frees_it(kernel, name):
    code, path = KEEPERS[name]
    kernel.run(f"import weakref\ndata = np.ones(1_000_000)\nalive = weakref.ref(data)\n{code}")
    report = why(kernel, "data")
    own, other = holders(report)
    assert (own, other[: len(path)]) == ("data", path)
    assert report["findings"][1]["kept_bytes"] == pytest.approx(8 * MB, rel=0.01)
    follow(kernel, report)
    assert kernel.value("alive() is None")


def test_last_traceback_keeps_a_failed_calls_variables(kernel):
    kernel.run("import weakref\ndata = np.ones(1_000_000)\nalive = weakref.ref(data)\ndef step(batch): 1 / 0")
    kernel.attempt("step(data)")
    report = why(kernel, "data")
    assert [each["path"][0]["step"] for each in report["findings"]] == ["data", "the last traceback"]
    assert "`step()`" in report["findings"][1]["path"][-1]["reason"]
    follow(kernel, report)
    assert kernel.value("alive() is None")


def test_open_figure_is_kept_by_pyplot(fresh_kernel):
    fresh_kernel.run("""
        import weakref, matplotlib.pyplot as plt
        plt.switch_backend("agg")
        figure, axes = plt.subplots()
        axes.imshow(np.ones((500, 500)))
        figure.canvas.draw()
        alive = weakref.ref(figure)
    """)
    report = why(fresh_kernel, "figure")
    assert [each["path"][0]["step"] for each in report["findings"]] == ["figure", "axes", "open figure 1"]
    follow(fresh_kernel, report)
    assert fresh_kernel.value("alive() is None")


@pytest.mark.parametrize("asking", ["%memlens why data", "report = jupyter_memlens.why(data)", "%memlens top"])
def test_asking_does_not_keep_the_object(kernel, asking):
    kernel.run("import weakref\ndata = np.ones(1_000_000)\nalive = weakref.ref(data)\ngc.disable()")
    kernel.run(asking)
    is_freed = kernel.run("del data\nprint(alive() is None)\ngc.enable()").stream("stdout")
    assert is_freed == "True\n"


def test_sole_owner_is_told_that_del_is_enough(kernel):
    kernel.run("settings = {'rate': 0.1}\nrun = [settings, np.ones(1_000_000)]")
    assert (
        kernel.run("%memlens why run")
        .text.strip()
        .startswith(
            source("""
            WHY  `run` takes 8.0 MB, and `del run` frees it: nothing else keeps it.

            8.0 MB     run  list  a variable

            to free    del run
        """).strip()
        )
    )


def test_del_that_frees_a_part_says_how_much(kernel):
    kernel.run("first = np.ones(1_000_000)\nboth = (first, np.ones(3_000_000))")
    assert "`del both` alone frees 24 MB" in why(kernel, "both")["summary"]


def test_keeper_that_has_no_name_is_admitted(kernel):
    kernel.run("""
        import threading
        data, done = np.ones(1_000_000), threading.Event()
        threading.Thread(target=lambda: (lambda kept: done.wait())(data)).start()
        time.sleep(0.1)
    """)
    report = why(kernel, "data")
    kernel.run("done.set()")
    assert holders(report) == ["data", "a library or a running thread"]


OF_USE_BESIDES = {  # what keeps `data` too, and what has to be left of it
    "records": ("runs = [{'score': i, 'data': data} for i in range(20)]", "runs[19] == {'score': 19}"),
    "a few records": ("runs = [{'score': i, 'data': data} for i in range(3)]", "runs[2] == {'score': 2}"),
    "tuples": ("runs = [(i, data) for i in range(20)]", "[run[0] for run in runs] == list(range(20))"),
    "a tuple": ("pair = (0.9, data)", "pair[0] == 0.9"),
    "a list": ("runs = [0.1, data, 0.3, data, 0.5]", "runs[::2] == [0.1, 0.3, 0.5]"),
    "an object": ("class Run: pass\nrun = Run()\nrun.data, run.score = data, 0.9", "run.score == 0.9"),
    "a small view": ("corner = data[:2]", "corner.tolist() == [1, 1]"),
    "a key that is not shown": ("runs = {'ab' * 20: data, 'cd' * 20: 0.9}", "runs['cd' * 20] == 0.9"),
}


@pytest.mark.parametrize("name", OF_USE_BESIDES)
def test_statements_drop_the_smallest_entry(kernel, name):
    code, is_left = OF_USE_BESIDES[name]
    kernel.run(f"import weakref\ndata = np.ones(1_000_000)\nalive = weakref.ref(data)\n{code}")
    report = why(kernel, "data")
    follow(kernel, report)
    assert kernel.value(f"[alive() is None, {is_left}]") == [True, True]
    assert "abab" not in str(report)


def test_freeing_losses_keeps_the_model_that_made_them(torch_kernel):
    torch_kernel.run("loss = net(x).sum()\nloss.backward()\nopt.step()\nlosses = [net(x).sum() for _ in range(3)]")
    assert why(torch_kernel, "losses")["statements"] == ["del losses", "import gc; gc.collect();"]


def test_a_keeper_that_is_of_use_is_left_and_that_is_said(kernel):
    kernel.run("data, scores = np.ones(1_000_000), [0.9]\nreport = (lambda a, b: lambda: (a, b))(data, scores)")
    answer = why(kernel, "data")
    follow(kernel, answer)
    assert kernel.value("report()[1]") == [0.9]
    assert "`report`" in " ".join([answer["summary"], *answer["notes"]])


def test_other_results_that_would_go_are_listed_first(kernel):
    other = kernel.run("'a result that took an hour'").reply["execution_count"]
    kernel.run("data = np.ones(1_000_000)\ndata")
    statements = why(kernel, "data")["statements"]
    assert f"Out[{other}]" in statements[statements.index("%memlens release") - 1]
