"""A holder's fingerprint is taken while other threads may be storing in it."""

import sys
import threading
from collections import deque

import pytest

from jupyter_memlens._heap.holders import HolderReader

STORES = {deque: deque.append, set: set.add, dict: dict.setdefault}


@pytest.mark.parametrize("kind", STORES)
def test_a_container_that_another_thread_fills_has_ever_new_fingerprints(kind):
    container = kind()
    is_over = threading.Event()

    def fill():
        while not is_over.is_set():
            STORES[kind](container, object())
            if len(container) > 50:
                container.clear()

    thread = threading.Thread(target=fill)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    thread.start()
    try:
        reader = HolderReader()
        fingerprints = {reader.fingerprint_below(container, ()) for _ in range(20_000)}
    finally:
        is_over.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert len(fingerprints) > 1
