"""Seeded random training programs: every edit that is offered leaves the weights and the types as they were."""

import random

import pytest
from support.cells import TORCH_SETUP
from support.edits import with_fix

# How the holder is made, how `VALUE` is stored in it, its newest value, and all its values.
HOLDERS = [
    ("kept = []", "kept.append(VALUE)", "kept[-1]", "kept"),
    ("kept = []\nalias = kept", "alias.append(VALUE)", "kept[-1]", "alias"),
    ("kept = []\nalias = kept", "kept.append(VALUE)", "alias[-1]", "alias"),
    ("kept = {}", "kept[i] = VALUE", "kept[i]", "kept.values()"),
    ("kept = []", "kept.append((i, VALUE))", "kept[-1][1]", "(row[1] for row in kept)"),
    ("kept = []", "row = {'v': VALUE}; kept.append(row)", "row['v']", "(row['v'] for row in kept)"),
    ("log = Log()", "log.items.append(VALUE)", "log.items[-1]", "log.items"),
    ("log = Log()", "log.add(VALUE)", "log.newest()", "getattr(log, 'items')"),
    ("kept, other = [], []", "push(kept, VALUE)\n    push(other, loss)", "kept[-1]", "kept"),
]
VALUES = ["loss", "side", "net(x).abs().mean()", "loss * 2"]
# What runs in each iteration after the store, and what runs after the loop.
USES = [
    ("", ""),
    ("loss.backward(); step()", ""),
    ("(loss + NEWEST).backward(); step()", ""),
    ("if i % 9 == 8:\n        loss = loss + NEWEST\n    loss.backward(); step()", ""),
    ("finish = (loss + NEWEST).backward\n    finish(); step()", ""),
    ("torch.autograd.backward(tensors=[loss + NEWEST]); step()", ""),
    ("loss.backward(); step(); shown = float(NEWEST.detach())", ""),
    ("", "sum(ALL).backward(); step()"),
    ("", "descend = sum(ALL).backward\ndescend(); step()"),
    ("", "net[2].bias.data += torch.autograd.grad(outputs=sum(ALL), inputs=net[2].bias)[0]"),
]
HELPERS = """
class Log:
    def __init__(self):
        self.items = []
    def add(self, value):
        self.items.append(value)
    def newest(self):
        return self.items[-1]

def push(into, value):
    into.append(value)

def step():
    opt.step()
    opt.zero_grad()
"""
WEIGHTS = "[p.sum().item() for p in net.parameters()]"


def program(seed):
    chance = random.Random(seed)
    (make, store, newest, everything), (in_loop, after) = chance.choice(HOLDERS), chance.choice(USES)
    lines = [make, "for i in range(24):", "    loss = net(x).square().mean()", "    side = net(x).mean()"]
    lines += [f"    {store.replace('VALUE', chance.choice(VALUES))}", f"    {in_loop.replace('NEWEST', newest)}", after]
    cell = HELPERS.lstrip() + "\n".join(line for line in lines if line.strip()).replace("ALL", everything)
    return cell, f"[{WEIGHTS}, [[type(v).__name__, list(v.shape), v.item()] for v in {everything}]]"


@pytest.mark.parametrize("seed", [*range(24), *(pytest.param(n, marks=pytest.mark.long) for n in range(24, 60))])
def test_every_offered_edit_keeps_the_weights_and_the_types(torch_kernel, seed):
    cell, outcome = program(seed)
    report = torch_kernel.profile(cell)
    before = torch_kernel.value(outcome)
    for fix in {
        str(each["fix"]): each["fix"] for each in report["findings"] + report["tensors"] if each["fix"]
    }.values():
        torch_kernel.run(TORCH_SETUP)
        torch_kernel.run(with_fix(cell, fix))
        assert torch_kernel.value(outcome) == before, fix


@pytest.mark.parametrize("holder", HOLDERS[:-1], ids=lambda holder: holder[1])
def test_classic_leak_gets_its_edit_however_it_is_stored(torch_kernel, holder):
    make, store, *_ = holder
    body = f"    loss = net(x).square().mean()\n    {store.replace('VALUE', 'loss')}\n    loss.backward(); step()"
    report = torch_kernel.profile(f"{HELPERS.lstrip()}{make}\nfor i in range(24):\n{body}")
    assert ".detach()" in report["findings"][0]["fix"]["new"]
