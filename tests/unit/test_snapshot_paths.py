"""Tiny heaps, and the exact paths and sizes found in them."""

import functools
import itertools
import types
from collections import deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_memlens._heap.difference import find_growth
from jupyter_memlens._heap.scope import USERS_ONLY, Scope
from jupyter_memlens._heap.snapshot import Limits, take_snapshot
from jupyter_memlens._platform.runtime.faults import Faults
from jupyter_memlens._record.investigation.history import GrowthHistory, LoopSnapshot
from jupyter_memlens._recording.readings import Reading

MB = 10**6
Pair = namedtuple("Pair", "key value")


@dataclass(slots=True)
class Slotted:
    kept: list


def snapshot(variables, limits=None, last=None):
    return take_snapshot(Scope(variables, only=set(variables)), limits or Limits(10**7), Faults(), last=last)


def growth(variables, step):
    step(0)
    before = snapshot(variables)
    for number in range(1, 5):
        step(number)
    return find_growth(before, snapshot(variables), ())[0]


def closure():
    kept = []
    return lambda value: kept.append(value)


@pytest.mark.parametrize(
    ("root", "store", "holder"),
    [
        ([], lambda root, block, _: root.append(block), "root[*]"),
        ({}, lambda root, block, n: root.update({f"run {n}": block}), "root[*]"),
        ({"a": 1, "b": []}, lambda root, block, _: root["b"].append(block), "root['b'][*]"),
        (deque(), lambda root, block, n: root.append(Pair(n, block)), "root[*].value"),
        (Slotted([]), lambda root, block, _: root.kept.append(block), "root.kept[*]"),
        (types.SimpleNamespace(x=set()), lambda root, block, _: root.x.add(block), "root.x[*]"),
        (closure(), lambda root, block, _: root(block), "root.<closure kept>[*]"),
        (np.empty(5, object), lambda root, block, n: root.__setitem__(n, block), "root[*]"),
        (functools.cache(len), lambda root, block, _: root(block), "root.<dict>.keys()[0]"),
    ],
)
def test_the_holder_is_spelled_as_the_user_would(root, store, holder):
    found = growth({"root": root}, lambda n: store(root, bytes([n]) * MB, n))
    assert found.holder == holder
    assert found.kept == pytest.approx(5 * MB, rel=0.01)


def test_a_view_counts_the_base_that_it_pins():
    views = []
    found = growth({"views": views}, lambda _: views.append(np.ones(MB, np.uint8)[:8]))
    assert found.kept == pytest.approx(5 * MB, rel=0.01)
    assert found.slack == pytest.approx(5 * MB, rel=0.01)


def test_a_suspect_is_not_charged_with_what_others_keep():
    dataset = {"deep": {"down": [bytes([n]) * MB for n in range(5)]}}
    variables = {"chosen": list(dataset["deep"]["down"]), "dataset": dataset}
    (chosen, _) = snapshot(variables).root.children
    assert snapshot(variables, last={(chosen,): None}).root.children[chosen].total.size < 1000


def paged():
    variables = {"page": (page := []), "pages": [page]}
    for number in itertools.count():
        if len(variables["page"]) == 57:
            variables["page"] = []
            variables["pages"].append(variables["page"])
        variables["page"].append(bytes([number]) * MB)
        yield variables


def teed():
    ahead, behind = itertools.tee(bytes([number]) * MB for number in itertools.count())
    for _ in ahead:
        yield {"ahead": ahead, "behind": behind}


def rebuilt_and_aliased():
    variables = {"items": [], "state": {}}
    for number in itertools.count():
        variables["state"]["items"] = variables["items"] = [*variables["items"], bytes([number]) * MB]
        yield variables


@pytest.mark.parametrize("middle", [30, 57, 58, 70])
@pytest.mark.parametrize(("loop", "root"), [(paged, "pages"), (teed, "behind"), (rebuilt_and_aliased, "items")])
def test_the_holder_of_a_series_does_not_depend_on_when_the_looks_fall(loop, root, middle):
    history = None
    for count, variables in enumerate(itertools.islice(loop(), 100), 1):
        if count in (2, 5, middle, 100):
            look = LoopSnapshot(
                snapshot(variables, last=history and history.suspects()), count, Reading(), USERS_ONLY, has_locals=True
            )
            history = history or GrowthHistory(look)
            history.update(look)
    (growing,) = [each for each in history.holdings.values() if not each.has_stopped]
    assert growing.path[0].name == root
    assert growing.kept == pytest.approx(100 * MB, rel=0.01)


def test_past_its_budget_a_huge_container_does_not_hide_its_neighbour():
    variables = {"huge": [[number] for number in range(200_000)], "small": {"a": {"b": [bytes(MB)]}}}
    huge, small = snapshot(variables, Limits(5000)).root.children.values()
    assert huge.total.partial
    assert not small.total.partial
    assert small.total.size > MB


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=30))
def test_each_object_counts_once_however_they_refer_to_each_other(edges):
    nodes = [[bytearray(MB)] for _ in range(8)]
    for source, target in edges:
        nodes[source] += [nodes[target], nodes[target][0]]
    assert snapshot({"nodes": nodes}).root.total.size == pytest.approx(8 * MB, rel=0.01)
