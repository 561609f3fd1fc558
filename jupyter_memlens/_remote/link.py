"""In the parent: the connection to one worker, and what has come through it."""

from __future__ import annotations

import contextlib
import os
import pickle
import socket
from time import perf_counter

import psutil

from jupyter_memlens._recording.workers import Obstacle
from jupyter_memlens._remote.listener import can_listen
from jupyter_memlens._remote.messages import LARGEST_MESSAGE, Channel, News, address_of

_LATELY = 0.2  # of the time that the worker has been followed
_SLOWEST_PACE = 0.5  # of its average; one late message may only tell of noise on top of earlier growth


class WorkerLink:
    """Connecting is the request to look, and hanging up the request to stop. Nothing here waits."""

    def __init__(self, pid: int, connection: Channel) -> None:
        self.pid = pid
        self._connection = connection
        self.news = News()
        self.is_open = True
        self._highs = [(perf_counter(), 0)]  # of its growth, by when each was told

    def was_growing_at(self, moment: float) -> bool:
        opened_at = self._highs[0][0]
        highest = self._highs[-1][1]
        since = moment - _LATELY * (moment - opened_at)
        earlier = max((growth for told_at, growth in self._highs if told_at <= since), default=0)
        return highest - earlier > _SLOWEST_PACE * _LATELY * highest

    def receive(self) -> None:
        while self.is_open:
            try:
                message = os.read(self._connection.fileno(), LARGEST_MESSAGE)
            except BlockingIOError:
                return
            except OSError:
                message = b""
            if not message:
                self.close()
            elif len(message) < LARGEST_MESSAGE:  # otherwise it was cut off
                self.news = pickle.loads(message)
                if self.news.growth > self._highs[-1][1]:
                    self._highs.append((perf_counter(), self.news.growth))

    def close(self) -> None:
        self.is_open = False
        with contextlib.suppress(OSError), self._connection.as_socket() as connection:
            connection.shutdown(socket.SHUT_RDWR)  # workers forked since then have the descriptor too
        self._connection.close()


def connect_to(pid: int) -> WorkerLink | Obstacle | None:
    """None for a worker that has ended."""
    if not can_listen():
        return _obstacle_in(pid)
    channel = Channel.create()
    with contextlib.suppress(OSError), channel.as_socket() as connection:
        connection.connect(address_of(pid, os.getpid()))
        if channel.peer() == pid:
            return WorkerLink(pid, channel)
    channel.close()
    return _obstacle_in(pid)


def _obstacle_in(pid: int) -> Obstacle | None:
    try:
        command = psutil.Process(pid).cmdline()
    except psutil.Error:
        return None
    if not command:  # it is exiting
        return None
    if command == psutil.Process().cmdline():
        return Obstacle.EARLIER_FORK if can_listen() else Obstacle.PLATFORM
    if any("multiprocessing.spawn" in word or "multiprocessing.forkserver" in word for word in command):
        return Obstacle.START_METHOD
    return Obstacle.OTHER_PROGRAM
