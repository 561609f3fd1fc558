"""How a process reaches its forked workers, and what they tell it."""

from __future__ import annotations

import contextlib
import select
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from jupyter_memlens._platform.runtime import descriptors
from jupyter_memlens._platform.runtime.descriptors import OwnDescriptor, made_by
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import Path
from jupyter_memlens._recording.traces import CodeLine
from jupyter_memlens._units import format_bytes

LARGEST_MESSAGE = 1 << 17  # below the default size of a socket's buffer
_CREDENTIALS = struct.Struct("iII")  # pid, user, group

Stack = tuple[CodeLine, ...]  # the user's lines, outermost first


@dataclass
class News:
    """All that a worker has found so far, so that only its latest message counts."""

    looks: int = 0
    holdings: list[Holding] = field(default_factory=list)
    shares: dict[Path, float] = field(default_factory=dict)  # each holder's part of the worker's growth
    stores: dict[Path, list[Stack]] = field(default_factory=dict)  # where each holder was seen to change
    grown: int = 0  # between the first look and the latest
    grown_since: int = 0
    taken_by_us: int = 0  # mostly inherited pages that the looks have copied
    is_looking: bool = False
    fault: str = ""

    def __str__(self) -> str:
        piles = ", ".join(f"{each.holder} {format_bytes(each.grown)}" for each in self.holdings) or "no holder"
        return f"{self.looks} looks took {format_bytes(self.taken_by_us)}; of {format_bytes(self.grown)}, {piles}"

    @property
    def growth(self) -> int:
        return self.grown + self.grown_since

    def kept_by(self, holding: Holding) -> int:
        """At the worker's highest level, which it may have reached after the latest look."""
        kept = holding.kept + round(self.shares[holding.path] * self.grown_since)
        return min(kept, holding.capacity or kept)


class Channel(OwnDescriptor):
    """One end of a local socket. A message arrives whole or not at all, so neither side has to wait for the other."""

    @classmethod
    def create(cls) -> Channel:
        return cls(made_by(descriptors.libc.socket, socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK, 0))

    @contextlib.contextmanager
    def as_socket(self) -> Iterator[socket.socket]:
        """Lends it to a socket object. One that was kept would close its number in the end, whoever had it then."""
        borrower = socket.socket(fileno=self.fileno())
        try:
            borrower.setblocking(False)
            yield borrower
        finally:
            borrower.detach()

    def accept(self) -> Channel:
        return Channel(made_by(descriptors.libc.accept, self.fileno(), None, None))

    def wait(self, seconds: float | None = None) -> bool:
        """Waits for a message, a caller or a hang-up, and tells whether there is one."""
        poller = select.poll()
        poller.register(self, select.POLLIN)
        return bool(poller.poll(None if seconds is None else 1000 * seconds))

    def peer(self) -> int:
        """The pid at the other end. Anyone can bind or connect to our addresses, so each side asks the kernel."""
        with self.as_socket() as connection:
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        return int(_CREDENTIALS.unpack(credentials)[0])


def address_of(pid: int, parent: int) -> str:
    """In Linux's abstract namespace, where it leaves no file behind."""
    return f"\0memlens-{parent}-{pid}"
