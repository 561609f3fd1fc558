"""The connection between two processes: a local socket in a folder that only their user can enter."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import tempfile
from collections.abc import Iterator

from jupyter_memlens._platform.runtime.descriptors import OwnDescriptor
from jupyter_memlens._remote.messages import Message, Request
from jupyter_memlens._report.storage.recordings import from_json, to_json

_CHUNK = 1 << 16
_FOLDERS = "/tmp"  # a socket's path may have only about 100 bytes, which rules out many a TMPDIR


class _Socket(OwnDescriptor):
    @contextlib.contextmanager
    def borrowed(self) -> Iterator[socket.socket]:
        """Lends it to a socket object. One that was kept would close its number in the end, whoever had it then."""
        borrower = socket.socket(fileno=self.fileno())
        try:
            borrower.settimeout(None)
            yield borrower
        finally:
            borrower.detach()

    def wait(self, seconds: float) -> bool:
        """Waits for data, a caller or a hang-up, and tells whether there is one."""
        poller = select.poll()
        poller.register(self.fileno(), select.POLLIN)
        return bool(poller.poll(1000 * seconds))

    @classmethod
    def taken_from(cls, connection: socket.socket) -> _Socket:
        with connection:
            return cls(cls.copy_of(connection.fileno()).fileno())


class Channel:
    """One end of a connection. Only `send` and `wait` ever wait."""

    def __init__(self, descriptor: int) -> None:
        self._socket = _Socket(descriptor)
        self._unread = b""
        self.is_open = True

    def wait(self, seconds: float) -> bool:
        """Whether something has come, or the other side has hung up."""
        try:
            return not self.is_open or self._socket.wait(seconds)
        except OSError:  # the program has closed our descriptor
            return True

    def lines(self) -> list[bytes]:
        """The whole ones that have come since the last call."""
        chunks = [self._unread]
        while self.is_open and self.wait(0):
            try:
                chunks.append(os.read(self._socket.fileno(), _CHUNK))
            except OSError:
                chunks.append(b"")
            self.is_open = bool(chunks[-1])
        *lines, self._unread = b"".join(chunks).split(b"\n")
        return lines

    def latest(self) -> Message | None:
        """ValueError for one that is damaged, or from another version."""
        lines = self.lines()
        message: Message | None = from_json(Message, lines[-1].decode()) if lines else None
        return message

    def ask(self, request: Request) -> None:
        self._write(request)

    def send(self, message: Message) -> None:
        self._write(to_json(message))

    def _write(self, line: str) -> None:
        """A hang-up shows in the next read."""
        with contextlib.suppress(OSError), self._socket.borrowed() as connection:
            connection.sendall(f"{line}\n".encode(), getattr(socket, "MSG_NOSIGNAL", 0))

    def close(self) -> None:
        self.is_open = False
        with contextlib.suppress(OSError), self._socket.borrowed() as connection:
            connection.shutdown(socket.SHUT_RDWR)  # processes that were forked since then have the descriptor too
        self._socket.close()


class Switchboard:
    """Takes the calls of other processes' doorbells."""

    def __init__(self) -> None:
        self.folder = tempfile.mkdtemp(prefix="memlens-", dir=_FOLDERS)
        self.address = os.path.join(self.folder, "socket")
        listening = socket.socket(socket.AF_UNIX)
        listening.bind(self.address)
        listening.listen(socket.SOMAXCONN)
        self._socket = _Socket.taken_from(listening)
        self._unknown: list[Channel] = []
        self._callers: dict[int, Channel] = {}

    def wait(self, seconds: float) -> None:
        self._socket.wait(seconds)

    def take(self, pid: int) -> Channel | None:
        """The connection to that process, once it has called. It is then the caller's to close."""
        self.answer_calls()
        return self._callers.pop(pid, None)

    def answer_calls(self) -> None:
        """Notes who has called, and forgets those that have ended."""
        with contextlib.suppress(OSError), self._socket.borrowed() as listening:
            while self._socket.wait(0):
                self._unknown.append(Channel(_Socket.taken_from(listening.accept()[0]).fileno()))
        for channel in list(self._unknown):
            lines = channel.lines()
            if lines and lines[0].isdigit() and int(lines[0]) not in self._callers:
                self._callers[int(lines[0])] = channel
            elif lines or not channel.is_open:
                channel.close()
            else:
                continue
            self._unknown.remove(channel)
        for pid in [pid for pid, channel in self._callers.items() if channel.wait(0)]:
            self._callers.pop(pid).close()

    def close(self) -> None:
        """A script in the folder stays until its process has run it, which would otherwise print an error."""
        self.answer_calls()
        for channel in (*self._unknown, *self._callers.values()):
            channel.close()
        with contextlib.suppress(OSError), self._socket.borrowed() as listening:
            listening.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        with contextlib.suppress(OSError):
            os.unlink(self.address)
            os.rmdir(self.folder)
