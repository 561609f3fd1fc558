"""A report before SIGTERM ends the process, in a way that the script does not notice."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would turn our handler into SIG_DFL
import _thread
import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from jupyter_memlens._api.session import Session
from jupyter_memlens._runtime.signals import start_unlisted_thread

_ANSWER_SECONDS = 1.0  # a main thread that takes longer is inside a C call, such as a collective that hangs
_REPORT_SECONDS = 8.0  # `docker stop` sends SIGKILL after 10 s
_WAKE_UP = 0  # no signal has this number


class Terminated(KeyboardInterrupt):
    """It is never raised: like `python`, the process ends without running `finally` blocks."""


class _Handler(int):
    """Equal to SIG_DFL, which is how `signal.getsignal` shows it: libraries chain any other handler to theirs."""

    action: Callable[[], None]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.action()


class Termination:
    """A script that sets a handler of its own replaces this one, and decides for itself how it ends."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._handler = _Handler(signal.SIG_DFL)
        self._handler.action = self._on_main_thread
        self._reporting = threading.Lock()  # taken once, by whoever writes the report
        self._watching = threading.Lock()
        self._is_received = self._is_postponed = False
        self._pipe: tuple[int, int] | None = None

    def watch(self) -> None:
        if sys.platform == "win32" or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
            return
        self._pipe = reading, writing = os.pipe()
        os.set_blocking(writing, False)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        _signal.signal(signal.SIGTERM, self._handler)
        _Forks.guard(self)
        self._watching.acquire()
        start_unlisted_thread(lambda: self._watch(reading))

    @contextlib.contextmanager
    def postponed(self) -> Iterator[None]:
        """For the usual report, after which nothing is watched. torchrun ends every rank as soon as one has failed."""
        self._is_postponed = True
        self._reporting.acquire()
        try:
            yield
        finally:
            self._stop_watching()
            if self._is_received:
                _die()

    def _stop_watching(self) -> None:
        if self._pipe:
            with contextlib.suppress(OSError):
                os.write(self._pipe[1], bytes([_WAKE_UP]))
                self._watching.acquire(timeout=_ANSWER_SECONDS)  # its frame keeps the script's variables alive
        self.restore()

    def restore(self) -> None:
        _Forks.guarded = None
        if self._pipe is None:
            return
        if self._is_installed():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if (scripts_own := signal.set_wakeup_fd(-1)) != self._pipe[1]:
            signal.set_wakeup_fd(scripts_own)
        for descriptor in self._pipe:
            with contextlib.suppress(OSError):
                os.close(descriptor)
        self._pipe = None

    def _is_installed(self) -> bool:
        return _signal.getsignal(signal.SIGTERM) is self._handler

    def _on_main_thread(self) -> None:
        if not self._is_received:
            self._is_received = True
            start_unlisted_thread(_die_at_deadline)
        if not self._is_postponed:
            self._report_and_die(self._session.finish)

    def _watch(self, reading: int) -> None:
        """Python runs a handler only between bytecodes, but writes the signal's number to this pipe at once."""
        try:
            with contextlib.suppress(OSError):
                while (numbers := os.read(reading, 256)) and _WAKE_UP not in numbers:
                    if signal.SIGTERM in numbers and self._is_installed():
                        self._stand_in_for_main_thread()
        finally:
            self._watching.release()

    def _stand_in_for_main_thread(self) -> None:
        time.sleep(_ANSWER_SECONDS)
        if not self._is_received:
            start_unlisted_thread(_die_at_deadline)
            self._report_and_die(self._session.close)

    def _report_and_die(self, report: Callable[[BaseException], None]) -> None:
        self._is_postponed = True  # a second SIGTERM must not start another
        self._reporting.acquire()
        try:
            report(Terminated("the process got SIGTERM"))
        finally:
            _die()


class _Forks:
    """A child has to die of SIGTERM at once. The signal is blocked until it can, or an early one would be lost."""

    guarded: Termination | None = None
    _masks: dict[int, set[int | signal.Signals]] = {}  # noqa: RUF012

    @classmethod
    def guard(cls, termination: Termination) -> None:
        cls.guarded = termination
        os.register_at_fork(before=cls._block, after_in_parent=cls._unblock, after_in_child=cls._in_child)

    @classmethod
    def _block(cls) -> None:
        if cls.guarded:
            cls._masks[_thread.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    @classmethod
    def _unblock(cls) -> None:
        if (mask := cls._masks.pop(_thread.get_ident(), None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @classmethod
    def _in_child(cls) -> None:
        if cls.guarded:
            cls.guarded.restore()
        cls._unblock()


def _die_at_deadline() -> None:
    time.sleep(_REPORT_SECONDS)
    _die()


def _die() -> None:
    """Of SIGTERM, for the parent to see. Only the main thread may call `signal.signal`."""
    ctypes.pythonapi.PyOS_setsig(signal.SIGTERM, ctypes.c_void_p(signal.SIG_DFL))
    os.kill(os.getpid(), signal.SIGTERM)
    os._exit(128 + signal.SIGTERM)  # a container's first process is not ended by a signal of its own
