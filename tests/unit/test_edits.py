"""Storing lines and edits as text to text. The code runs once, with no profiler, to fill its holder."""

from dataclasses import replace

import pytest
from support.edits import with_fix
from support.kernel import source

from jupyter_memlens._fixes.fixing import store_of
from jupyter_memlens._fixes.stores.facts import SourceFacts
from jupyter_memlens._heap.listing import list_tensors
from jupyter_memlens._heap.scope import Scope
from jupyter_memlens._heap.snapshot import Limits, take_snapshot
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._recording.holdings import BackwardUse, Usage
from jupyter_memlens._source.files import Source, Sources

torch = pytest.importorskip("torch")

UNUSED = Usage(BackwardUse.NONE, saw_stores=True)


def store_in(cell, usage=UNUSED, filename="cell.py"):
    net = torch.nn.Sequential(torch.nn.Linear(4, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1))
    variables = {"torch": torch, "net": net, "x": torch.ones(64, 4)}
    exec(cell, variables)
    snapshot = take_snapshot(Scope(variables, only={"kept"}), Limits(10**7), Faults())
    _, holding = list_tensors(snapshot)[0]
    sources = Sources()
    sources.add(filename, Source("In[1]", ["%%memlens", *cell.splitlines()], f"\n{cell}"))
    return store_of(replace(holding, usage=usage), SourceFacts(sources, filename))


def loop(start, body):
    return f"kept = {start}\nfor i in range(12):\n    loss = net(x).sum()\n    {body}"


@pytest.mark.parametrize(
    ("start", "before", "after"),
    [
        ("[]", "kept.append(loss)", "kept.append(loss.detach())"),
        ("[]", "kept.append(loss / 2)  # é", "kept.append((loss / 2).detach())  # é"),
        ("[]", "kept.append(('é', loss))", "kept.append(('é', loss.detach()))"),
        ("[]", "kept.append({'step': i, 'loss': loss})", "kept.append({'step': i, 'loss': loss.detach()})"),
        ("[]", "kept += [loss]", "kept += [loss.detach()]"),
        ("[]", "kept.append(net[:2](x)[0])", "kept.append(net[:2](x)[0].detach().clone())"),
        ("{}", "kept[i] = loss", "kept[i] = loss.detach()"),
        ("0", "kept += loss", "kept += loss.detach()"),
        ("0", "kept = kept + loss", "kept = kept + loss.detach()"),
    ],
)
def test_the_stored_value_is_detached_and_nothing_else_changes(start, before, after):
    cell = loop(start, before)
    assert with_fix(cell, vars(store_in(cell).fix)) == loop(start, after)


@pytest.mark.parametrize("use", [use for use in BackwardUse if use >= BackwardUse.POSSIBLE])
def test_no_edit_where_a_backward_pass_may_go_through_the_holder(use):
    store = store_in(loop("[]", "kept.append(loss)"), Usage(use, saw_stores=True))
    assert (store.location.line, store.fix) == (5, None)
    assert "backward pass" in store.why_no_fix


def test_a_backward_pass_beside_the_holder_leaves_the_edit():
    cell = loop("[]", "loss.backward(); kept.append(loss)")
    assert "append(loss.detach())" in store_in(cell, Usage(BackwardUse.BESIDE, saw_stores=True)).fix.new


def test_the_source_can_withhold_an_edit():
    store = store_in(loop("[]", "kept.append(loss)\nif i > 99:\n    sum(kept).backward()"))
    assert store.fix is None
    assert "may pass these tensors to a backward pass" in store.why_no_fix


def test_no_edit_where_the_tensors_await_their_gradient():
    assert store_in(loop("[]", "loss.retain_grad(); kept.append(loss)")).fix is None


def test_no_edit_in_an_installed_library():
    assert store_in(loop("[]", "kept.append(loss)"), filename=torch.__file__).fix is None


def test_the_store_is_the_line_that_adds_and_not_one_that_empties_or_reads():
    cell = source("""
        kept = []
        for i in range(12):
            if i == 0:
                kept.clear()
            size = len(kept)
            kept.append(
                net(x).sum()
            )
    """)
    store = store_in(cell)
    assert (store.location.line, store.location.source) == (7, "kept.append( net(x).sum() )")
    assert not store.observed


def test_a_store_in_a_function_names_it():
    cell = "kept = []\ndef log(value):\n    kept.append(value)\nfor i in range(12):\n    log(net(x).sum())"
    location = store_in(cell).location
    assert (location.line, location.function) == (4, "log")
