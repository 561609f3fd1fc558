"""A holder's fingerprint is taken while other threads may be storing in it."""

from collections import deque

import pytest
from support.conditions import busy_thread

from jupyter_memlens._heap.holders import HolderReader

STORES = {deque: deque.append, set: set.add, dict: dict.setdefault}


@pytest.mark.parametrize("kind", STORES)
def test_a_container_that_another_thread_fills_has_ever_new_fingerprints(kind):
    container = kind()
    reader = HolderReader()

    def fill():
        STORES[kind](container, object())
        if len(container) > 50:
            container.clear()

    with busy_thread(fill):
        fingerprints = {reader.fingerprint_below(container, ()) for _ in range(20_000)}
    assert len(fingerprints) > 1
