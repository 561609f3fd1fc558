"""The scanner on its own, and `%memlens release`."""

import pytest
from support.cells import GRAPH_BYTES, GRAPH_LEAK, holder


def group_of(report, name):
    (group,) = [group for group in report["tensors"] if group["holder"].startswith(name)]
    return group


def test_scan_describes_a_pile(torch_kernel):
    torch_kernel.run(GRAPH_LEAK)
    report = torch_kernel.scan()
    group, finding = group_of(report, "scores"), report["findings"][0]
    assert (report["kind"], finding["cause"], finding["holder"]) == ("scan", "graph", "scores[*]")
    assert (group["count"], group["shape"], group["device"], group["grad_fn"]) == (40, [], "cpu", "MeanBackward0")
    assert "float32" in group["dtype"]
    assert group["own_bytes"] == 40 * 4
    assert group["pinned_bytes"] == pytest.approx(40 * GRAPH_BYTES, rel=0.1)


def test_scan_suggests_the_detach_point(torch_kernel):
    torch_kernel.run(GRAPH_LEAK)
    fix = torch_kernel.scan()["findings"][0]["fix"]
    assert (fix["line"], fix["new"].strip()) == (3, "scores.append(net(x).mean().detach())")


def test_store_in_a_global_is_not_taken_from_a_local_of_the_same_name(torch_kernel):
    torch_kernel.run("""
        weight = torch.ones(100, requires_grad=True)
        def penalty():
            total = weight.sum()
            total += weight.mean()
            return total
        total = 0
        for step in range(30):
            total = total + (weight * step).sum()
    """)
    finding = torch_kernel.report('jupyter_memlens.scan("total")')["findings"][0]
    assert finding["location"]["source"] == "total = total + (weight * step).sum()"


def test_scan_tells_the_last_loss_from_a_pile(torch_kernel):
    torch_kernel.run(GRAPH_LEAK + "loss = net(x).mean()")
    piles_up = {group["holder"]: group["piles_up"] for group in torch_kernel.scan()["tensors"]}
    assert piles_up == {"scores[*]": True, "loss": False}


def test_last_loss_alone_is_no_leak(torch_kernel):
    torch_kernel.run("loss = net(x).mean()\nloss.backward()\nplain = [net(x).detach() for _ in range(20)]")
    report = torch_kernel.scan()
    assert [group["holder"] for group in report["tensors"]] == ["loss"]
    assert not report["leak"]


def test_accumulator_piles_up_although_it_is_one_tensor(torch_kernel):
    torch_kernel.run("total = 0\nfor i in range(40):\n    total = total + net(x).mean()")
    group = group_of(torch_kernel.scan(), "total")
    assert (group["count"], group["piles_up"]) == (1, True)
    assert group["pinned_bytes"] == pytest.approx(40 * GRAPH_BYTES, rel=0.1)


def test_shared_graph_is_counted_once(torch_kernel):
    torch_kernel.run("rows = list(net(x))")
    assert group_of(torch_kernel.scan(), "rows")["pinned_bytes"] == pytest.approx(GRAPH_BYTES, rel=0.25)


def test_view_taken_under_no_grad_is_found(torch_kernel):
    torch_kernel.run("""
        heads = []
        for i in range(20):
            output = net(x)
            with torch.no_grad():
                heads.append(output[:2])
        del output
    """)
    assert group_of(torch_kernel.scan(), "heads")["pinned_bytes"] == pytest.approx(20 * GRAPH_BYTES, rel=0.1)


def test_scan_of_one_name_leaves_out_the_rest(torch_kernel):
    torch_kernel.run(GRAPH_LEAK + "others = [net(x) for _ in range(20)]")
    assert [group["holder"] for group in torch_kernel.scan("'others'")["tensors"]] == ["others[*]"]
    shown = torch_kernel.run("%memlens scan others").text
    assert "others[*]" in shown
    assert "scores[*]" not in shown


def test_profiled_cell_ends_with_the_scan(torch_kernel):
    assert group_of(torch_kernel.profile(GRAPH_LEAK), "scores")["count"] == 40


def test_listing_after_a_comprehension_has_what_the_graphs_saved(torch_kernel):
    report = torch_kernel.profile("scores = [net(x).mean() for _ in range(40)]")
    assert group_of(report, "scores")["pinned_bytes"] == pytest.approx(40 * GRAPH_BYTES, rel=0.1)


def test_scan_changes_no_tensor_and_keeps_none_alive(torch_kernel):
    gradient = "torch.autograd.grad(sum(scores), net[0].weight, retain_graph=True)[0].sum().item()"
    torch_kernel.run(GRAPH_LEAK + "import weakref\nwatched = [weakref.ref(score) for score in scores]")
    before = torch_kernel.value(gradient)
    torch_kernel.run("report = jupyter_memlens.scan()")
    assert group_of(torch_kernel.report("report"), "scores")["count"] == 40
    assert torch_kernel.value(gradient) == before
    torch_kernel.run("del scores")
    assert torch_kernel.value("sum(ref() is not None for ref in watched)") == 0


def test_scan_runs_no_unpack_hook_and_recomputes_no_checkpoint(torch_kernel):
    torch_kernel.run("""
        from torch.utils.checkpoint import checkpoint
        calls = []

        def forward(x):
            calls.append("forward")
            return net(x)

        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach(), lambda t: calls.append("unpack") or t):
            hooked = [net(x) for _ in range(10)]
        checkpointed = [checkpoint(forward, x, use_reentrant=False) for _ in range(10)]
        calls.clear()
    """)
    report = torch_kernel.scan()
    assert group_of(report, "hooked")["count"] == group_of(report, "checkpointed")["count"] == 10
    assert torch_kernel.value("calls") == []


PINS = {
    "traceback": "def evaluate():\n    outputs = make()\n    raise ValueError\nevaluate()",
    "Out": "make()",
}


@pytest.mark.parametrize("pin", PINS)
def test_release_frees_what_ipython_pins(torch_kernel, pin):
    torch_kernel.run("""
        import weakref
        watched = []

        def make():
            outputs = [net(x).mean() for _ in range(60)]
            watched.extend(map(weakref.ref, outputs))
            return outputs
    """)
    torch_kernel.attempt(PINS[pin])
    pinned = sum(group["pinned_bytes"] for group in torch_kernel.scan()["tensors"])
    assert pinned == pytest.approx(60 * GRAPH_BYTES, rel=0.1)
    assert " MB" in torch_kernel.run("%memlens release").text
    assert torch_kernel.value("sum(ref() is not None for ref in watched)") == 0
    assert torch_kernel.scan()["tensors"] == []


def test_release_leaves_the_users_variables(kernel):
    kernel.run("mine = _private = np.ones(10)\nmine")
    kernel.run("%memlens release")
    assert kernel.value("[mine.size, _private.size, len(Out)]") == [10, 10, 0]


BIG_HEAP = "heap = [[float(i)] for i in range(1_500_000)]\n"


def test_long_scan_shows_progress_and_an_interrupt_leaves_lower_bounds(fresh_kernel):
    fresh_kernel.run(BIG_HEAP + "import jupyter_memlens._frontends.api.host as host\nhost._SILENT_SECONDS = 0")

    def interrupt(message):
        if message["msg_type"] == "display_data" and "has scanned" in message["content"]["data"]["text/plain"]:
            fresh_kernel.manager.interrupt_kernel()

    assert fresh_kernel.attempt("found = jupyter_memlens.scan()", watcher=interrupt).error is None
    report = fresh_kernel.report("found")
    assert (report["status"], report["leak"]) == ("interrupted", None)
    assert "lower bounds" in report["notes"][-1]


def test_scan_past_its_budget_says_so_and_still_finds_a_small_pile(torch_kernel):
    torch_kernel.run(BIG_HEAP + GRAPH_LEAK)
    torch_kernel.run("""
        from unittest import mock
        from jupyter_memlens._heap.snapshot import Limits

        with mock.patch("jupyter_memlens._frontends.api.scan.LIMITS", Limits(work=50_000)):
            found = jupyter_memlens.scan()
    """)
    report = torch_kernel.report("found")
    assert holder(report) == "scores[*]"
    assert "lower bounds" in report["notes"][-1]


def test_the_line_that_makes_empty_lists_is_not_given_as_the_storing_line(torch_kernel):
    torch_kernel.run("""
        metrics = {name: [] for name in ("rmse", "mae")}
        for step in range(10):
            for values in metrics.values():
                values.append(net(x).mean())
        del values
    """)
    text = torch_kernel.run("%memlens scan").text
    assert "metrics[" in text
    assert "for name in" not in text
