"""Suggested edits stop the leak, leave training unchanged, and never cut a graph that a backward needs."""

import pytest
from support.cells import GRAPH_BYTES, TORCH_SETUP
from support.edits import with_fix
from support.kernel import source

WEIGHTS = "[p.sum().item() for p in net.parameters()]"
STEP = "opt.zero_grad(); loss.backward(); opt.step()"

LEAKS = {  # cell, and what the edit has to use
    "scalar": ("kept = []\nfor i in range(40):\n    kept.append(net(x).mean())", (".detach()",)),
    "matrix": ("kept = []\nfor i in range(40):\n    kept.append(net(x))", (".detach()",)),
    "scalars stacked afterwards": (
        "kept = []\nfor i in range(40):\n    kept.append(net(x).mean())\ntorch.stack(kept).mean();",
        (".detach()",),
    ),
    "loss that also trains": (
        f"kept = []\nfor i in range(40):\n    loss = net(x).square().mean()\n    kept.append(loss)\n    {STEP}",
        (".detach()",),
    ),
    "inside a dict": (
        "kept = []\nfor i in range(40):\n    kept.append({'step': i, 'score': net(x).mean(), 'tag': 'val'})",
        (".detach()",),
    ),
    "record built earlier": (
        "kept = []\nfor i in range(40):\n    row = (i, net(x).mean())\n    kept.append(row)",
        (".detach()",),
    ),
    "attribute that is also read as tensors": (
        "class Run:\n    def go(self):\n        self.scores = []\n        for _ in range(2):\n"
        "            self.scores.append(net(x).mean())\n        torch.stack(self.scores)\n        return self.scores\n"
        "kept = []\nfor i in range(40):\n    kept.append(Run().go())",
        ("self.scores.append(net(x).mean().detach()",),
    ),
    "outputs beside a recurrent state": (
        "gru, h, kept = nn.GRUCell(16, 128), torch.zeros(256, 128), []\nfor i in range(40):\n    h = gru(x, h)\n"
        "    out = h.mean(1)\n    kept.append(out)",
        ("h = h.detach()",),
    ),
    "tuple state": (
        "lstm, state = nn.LSTMCell(16, 128), None\nfor i in range(40):\n    state = lstm(x, state)",
        (".detach()",),
    ),
    "beside a comment": (
        "kept = {}\nfor i in range(40):\n    kept['é', i] = net(x).sum() / 2 + 1  # größe",
        (".detach()",),
    ),
}

FILLED_AFTER_THE_STORE = {  # each leaves 40 scores in the containers of `kept`
    "a new page when the last is full": """
        kept = [page := []]
        for i in range(40):
            if len(page) == 3:
                page = []
                kept.append(page)
            page.append(net(x).mean())
    """,
    "a page filled in the next iterations": """
        kept = [page := []]
        for i in range(40):
            page.append(net(x).mean())
            if len(page) == 3:
                page = []
                kept.append(page)
    """,
    "a list for each epoch": """
        kept = []
        for epoch in range(20):
            scores = []
            kept.append(scores)
            for step in range(2):
                scores.append(net(x).mean())
    """,
    "fields set on a stored record": """
        kept = []
        for i in range(20):
            row = {"mean": net(x).mean()}
            kept.append(row)
            row["sum"] = net(x).sum()
    """,
}

FILLED_OUT_OF_SIGHT = {
    "by a function that is given it": """
        def evaluate(into):
            into["score"] = net(x).mean()

        kept = []
        for i in range(40):
            row = {}
            kept.append(row)
            evaluate(row)
    """,
    "by a function that knows its name": """
        def annotate():
            row["accuracy"] = 0.9

        kept = []
        for i in range(40):
            row = {"score": net(x).mean()}
            kept.append(row)
            annotate()
    """,
    "through an object that has it too": """
        class Logger:
            def begin(self):
                self.current = {"score": net(x).mean()}
                return self.current

            def note(self, value):
                self.current["accuracy"] = value

        kept, logger = [], Logger()
        for i in range(40):
            row = logger.begin()
            kept.append(row)
            logger.note(0.9)
    """,
    "under another name": """
        kept = []
        for i in range(40):
            row = latest = {"score": net(x).mean()}
            kept.append(row)
            latest["accuracy"] = 0.9
    """,
}

NEEDED_LATER = {
    "backward after the loop": f"""
        losses = []
        for i in range(40):
            losses.append(net(x).square().mean())
        loss = torch.stack(losses).mean()
        {STEP}
    """,
    "sum with a backward after the loop": f"""
        loss = 0
        for i in range(40):
            loss += net(x).square().mean()
        {STEP}
    """,
    "truncated backpropagation through time": f"""
        rnn, state = nn.GRUCell(16, 256), torch.zeros(256, 256)
        for i in range(1, 56):
            state = rnn(x, state)
            if i % 20 == 0:
                loss = state.square().mean()
                {STEP}
                state = state.detach()
    """,
}


@pytest.mark.parametrize("name", LEAKS)
def test_edit_stops_the_leak_and_trains_the_same(torch_kernel, name):
    cell, remedies = LEAKS[name]
    report = torch_kernel.profile(cell)
    weights, fix = torch_kernel.value(WEIGHTS), report["findings"][0]["fix"]
    assert report["cause"] == "graph"
    assert any(remedy in fix["new"] for remedy in remedies)

    torch_kernel.run(TORCH_SETUP)
    assert torch_kernel.profile(with_fix(cell, fix))["leak"] is False
    assert torch_kernel.value(WEIGHTS) == weights


@pytest.mark.parametrize("name", FILLED_AFTER_THE_STORE)
def test_edit_keeps_the_results_of_a_container_that_is_filled_after_the_store(torch_kernel, name):
    cell = source(FILLED_AFTER_THE_STORE[name])
    fix = torch_kernel.profile(cell)["findings"][0]["fix"]

    torch_kernel.run(TORCH_SETUP)
    assert torch_kernel.profile(with_fix(cell, fix))["leak"] is False
    assert torch_kernel.value("sum(map(len, kept))") == 40


@pytest.mark.parametrize("name", FILLED_OUT_OF_SIGHT)
def test_container_that_is_filled_out_of_sight_is_not_copied(torch_kernel, name):
    """There is no edit, or one that detaches a tensor before it goes in."""
    cell, sizes = source(FILLED_OUT_OF_SIGHT[name]), "[len(row) for row in kept]"
    report, whole = torch_kernel.profile(cell), torch_kernel.value(sizes)
    fix = report["findings"][0]["fix"]
    if name == "by a function that is given it":
        assert fix is None
    torch_kernel.run(with_fix(cell, fix) if fix else cell)
    assert (report["cause"], torch_kernel.value(sizes)) == ("graph", whole)


def test_function_of_an_earlier_cell_withholds_a_copying_edit_until_it_is_deleted(torch_kernel):
    cell = "kept = []\nfor i in range(40):\n    entry = {'v': net(x).mean()}; kept.append(entry)"
    torch_kernel.run("def annotate():\n    entry['accuracy'] = 0.9")
    assert "torch.no_grad()" in torch_kernel.profile(cell)["findings"][0]["fix"]["new"]
    torch_kernel.run("del annotate")
    assert ".detach()" in torch_kernel.profile(cell)["findings"][0]["fix"]["new"]


@pytest.mark.parametrize("name", NEEDED_LATER)
def test_graph_that_a_later_backward_needs_is_not_detached(torch_kernel, name):
    report = torch_kernel.profile(source(NEEDED_LATER[name]))
    assert [entry["fix"] for entry in report["findings"] + report["tensors"] if entry["fix"]] == []
    assert report["leak"] is False


@pytest.mark.parametrize("use", ["out.retain_grad()", "out.register_hook(lambda grad: None)"])
def test_tensor_that_awaits_its_gradient_is_not_detached(torch_kernel, use):
    cell = (
        f"acts = []\nfor i in range(40):\n    out = net(x)\n    {use}\n    acts.append(out)\n    out.sum().backward()"
    )
    findings = torch_kernel.profile(cell)["findings"]
    assert [finding["fix"] for finding in findings if finding["cause"] == "graph"] == [None]


def test_scalar_in_a_larger_storage_is_cloned(torch_kernel):
    cell = "kept = []\nfor i in range(40):\n    kept.append(nn.functional.mse_loss(net[0](x), net[0](x + 1)))"
    assert torch_kernel.profile(cell)["findings"][0]["fix"]["new"].endswith(".detach().clone())")


def test_later_backward_is_mentioned_only_while_the_graphs_are_whole(torch_kernel):
    whole = torch_kernel.profile(LEAKS["scalar"][0])["findings"][0]
    torch_kernel.run(TORCH_SETUP)
    freed = torch_kernel.profile(LEAKS["loss that also trains"][0])["findings"][0]
    assert ("no later code" in whole["fix"]["condition"], freed["fix"]["condition"]) == (True, "")
    assert ".item()" in whole["advice"]


def test_detaching_is_not_offered_for_tensors_that_are_mostly_data(torch_kernel):
    finding = torch_kernel.profile("acts = []\nfor i in range(60):\n    acts.append(net[0](x))")["findings"][0]
    assert (finding["fix"], "will not be enough" in finding["advice"]) == (None, True)


def test_installed_library_is_neither_blamed_nor_edited(start_kernel):
    pytest.importorskip("torch")
    kernel = start_kernel()
    (kernel.folder / "vendor" / "meters-1.0.dist-info").mkdir(parents=True)
    (kernel.folder / "vendor" / "meters-1.0.dist-info" / "RECORD").write_text("meters.py,,\n")
    (kernel.folder / "vendor" / "meters.py").write_text(
        "class Meter(list):\n    def add(self, v):\n        self.append(v)"
    )
    kernel.run(TORCH_SETUP + "import sys\nsys.path.append('vendor')\nimport meters\nmeter = meters.Meter()")
    finding = kernel.profile("for i in range(40):\n    score = net(x).mean()\n    meter.add(score)")["findings"][0]
    assert (finding["location"]["source"], finding["fix"]["new"]) == (
        "meter.add(score)",
        "    meter.add(score.detach())",
    )


SPLIT_BY_KEY = {
    "each name in each epoch": "for epoch in range(20):\n    for name in results:",
    "one name after another": "for name in results:\n    for epoch in range(20):",
}


@pytest.mark.parametrize("order", SPLIT_BY_KEY)
def test_one_storing_line_is_one_finding(torch_kernel, order):
    store = "        results[name][epoch] = net(x).mean()"
    cell = f"results = {{name: {{}} for name in 'abc'}}\n{SPLIT_BY_KEY[order]}\n{store}"
    (finding,) = [each for each in torch_kernel.profile(cell)["findings"] if each["leak"]]
    assert finding["kept_bytes"] == pytest.approx(60 * GRAPH_BYTES, rel=0.2)
    assert finding["fix"]


def test_evaluation_that_first_runs_late_in_a_long_loop_is_looked_into(start_kernel):
    pytest.importorskip("torch")
    kernel = start_kernel()
    kernel.run(
        TORCH_SETUP
        + "import time\ndef evaluate():\n    total = 0\n    for _ in range(200):\n        time.sleep(0.01)\n"
        "        total += net(x).mean()\n    return total.item()"
    )
    report = kernel.profile("for i in range(60):\n    net(x).mean().backward()\n    if i == 40:\n        evaluate()")
    assert (report["cause"], report["findings"][0]["holder"]) == ("graph", "total in evaluate()")
    assert report["findings"][0]["kept_bytes"] == pytest.approx(200 * GRAPH_BYTES, rel=0.1)


def test_compiled_model_is_not_recompiled(start_kernel):
    pytest.importorskip("torch")
    kernel = start_kernel()
    kernel.run(TORCH_SETUP)
    kernel.run("""
        counts = {"compiled": 0, "run": 0}

        def counting_backend(graph, example_inputs):
            counts["compiled"] += 1

            def run(*arguments):
                counts["run"] += 1
                return graph(*arguments)

            return run

        @torch.compile(backend=counting_backend)
        def score(x):
            output = net(x)
            for _ in range(2):
                output = output * 0.5
            return output.mean()

        score(x);
    """)
    report = kernel.profile("scores = []\nfor i in range(40):\n    scores.append(score(x))")
    assert (report["cause"], report["findings"][0]["location"]["line"]) == ("graph", 4)
    assert kernel.value("counts") == {"compiled": 1, "run": 41}
