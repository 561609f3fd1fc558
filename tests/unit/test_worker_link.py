"""Whether a worker is still growing, by when its messages came."""

import pickle
import socket

import pytest

from jupyter_memlens._remote import link
from jupyter_memlens._remote.messages import Channel, News

pytestmark = pytest.mark.linux_probes

FILLING = [(second, 3 * second) for second in range(1, 31)]


@pytest.mark.parametrize(
    ("told", "is_growing"),
    [
        pytest.param([(second, second) for second in range(3, 100, 3)], True, id="steady"),
        pytest.param([(30, 30), (60, 60), (90, 90)], True, id="in steps"),
        pytest.param(FILLING, False, id="full"),
        pytest.param([*FILLING, (95, 93)], False, id="full, with late noise"),
        pytest.param([*FILLING, (60, 70), (95, 90)], False, id="full, after a dip"),
        pytest.param([], False, id="silent"),
    ],
)
def test_growth_in_the_last_of_100_seconds(monkeypatch, told, is_growing):
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, theirs:
        ours.setblocking(False)
        monkeypatch.setattr(link, "perf_counter", lambda: 0)
        worker = link.WorkerLink(1, Channel(ours.fileno()))
        for second, grown in told:
            monkeypatch.setattr(link, "perf_counter", lambda second=second: second)
            theirs.send(pickle.dumps(News(grown=grown)))
            worker.receive()
    assert worker.was_growing_at(100) is is_growing
