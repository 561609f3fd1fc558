"""A report before SIGTERM ends the process, in a way that the script does not notice."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would turn our handler into SIG_DFL
import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from jupyter_memlens._frontends.api.session import Session
from jupyter_memlens._platform.runtime.descriptors import OwnDescriptor
from jupyter_memlens._platform.runtime.main_thread import run_in_main
from jupyter_memlens._platform.runtime.signals import has_default_action, is_handled_by_python
from jupyter_memlens._platform.runtime.threads import UnlistedThread
from jupyter_memlens._record.endings import Terminated

_ANSWER_SECONDS = 1.0  # a main thread that takes longer is inside a C call, such as a collective that hangs
_REPORT_SECONDS = 8.0  # `docker stop` sends SIGKILL after 10 s
_SET_HANDLER = _signal.signal
_WAKE_UP = 0  # no signal has this number


class _Handler(int):
    """Equal to SIG_DFL, which is how `signal.getsignal` shows it: libraries chain any other handler to theirs."""

    action: Callable[[], None]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.action()


class _WakeupPipe:
    """Python runs a handler only between bytecodes, but writes the signal's number to this pipe at once."""

    def __init__(self) -> None:
        ends = os.pipe()
        try:
            self._reading, self._writing = map(OwnDescriptor.copy_of, ends)
        finally:
            for end in ends:
                os.close(end)
        self._number = self._writing.fileno()
        os.set_blocking(self._number, False)
        if (scripts_own := signal.set_wakeup_fd(self._number, warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(scripts_own)

    def read(self) -> bytes:
        """Waits for signals, and returns their numbers. Returns nothing once the pipe is closed."""
        try:
            return os.read(self._reading.fileno(), 256)
        except OSError:
            return b""

    def wake_reader(self) -> None:
        with contextlib.suppress(OSError):
            os.write(self._writing.fileno(), bytes([_WAKE_UP]))

    def close(self) -> None:
        if (scripts_own := signal.set_wakeup_fd(-1)) != self._number:
            signal.set_wakeup_fd(scripts_own)
        self._reading.close()
        self._writing.close()


class Termination:
    """A script that sets a handler of its own replaces this one, and decides for itself how it ends."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._handler = _Handler(signal.SIG_DFL)
        self._handler.action = self._on_main_thread
        self._reporting = threading.Lock()  # taken once, by whoever writes the report
        self._is_active = self._is_received = self._is_postponed = False
        self._pipe: _WakeupPipe | None = None
        self._watcher: UnlistedThread | None = None

    def watch(self) -> None:
        if sys.platform == "win32" or not has_default_action(signal.SIGTERM):
            return
        self._is_active = True
        self._open_pipe()
        _signal.signal(signal.SIGTERM, self._handler)
        _signal.signal = self._set_handler
        _Forks.guard(self)

    def _set_handler(self, number: int, handler: object) -> object:
        """Stands in for `_signal.signal`, so that a script which puts the default action back gets ours again.

        uvicorn does that after its own shutdown, and then raises the signal once more.
        """
        __tracebackhide__ = True
        is_default = number == signal.SIGTERM and type(handler) is int and handler == signal.SIG_DFL
        return _SET_HANDLER(number, self._handler if is_default and self._is_active else handler)

    def _open_pipe(self, frame: FrameType | None = None) -> None:
        """Also in place of one that the script has closed."""
        if self._pipe:
            self._pipe.close()
        with contextlib.suppress(OSError):  # out of descriptors
            if self._is_active:
                self._pipe = pipe = _WakeupPipe()
                self._watcher = UnlistedThread(lambda: self._watch(pipe))

    @contextlib.contextmanager
    def postponed(self) -> Iterator[None]:
        """For the usual report, after which nothing is watched. torchrun ends every rank as soon as one has failed."""
        self._is_postponed = True
        self._reporting.acquire()
        try:
            yield
        finally:
            self._stop_watching()
            self._is_postponed = False
            if self._is_received:
                _die()

    def _stop_watching(self) -> None:
        self._is_active = False
        if self._pipe and self._watcher:
            self._pipe.wake_reader()
            self._watcher.join(timeout=_ANSWER_SECONDS)  # its frame keeps the script's variables alive
        self.restore()

    def restore(self) -> None:
        _Forks.guarded = None
        self._is_active = False
        if _signal.signal == self._set_handler:
            _signal.signal = _SET_HANDLER
        if self._is_installed() and is_handled_by_python(signal.SIGTERM):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._pipe:
            self._pipe.close()
        self._pipe = None

    def _is_installed(self) -> bool:
        return _signal.getsignal(signal.SIGTERM) is self._handler

    def _on_main_thread(self) -> None:
        if not (self._is_active or self._is_postponed):  # C code had replaced this handler, and has put it back
            _die()
        if not self._is_received:
            self._is_received = True
            UnlistedThread(_die_at_deadline)
        if not self._is_postponed:
            self._report_and_die(self._session.finish)

    def _watch(self, pipe: _WakeupPipe) -> None:
        while (numbers := pipe.read()) and self._is_active:
            if signal.SIGTERM in numbers and self._is_installed():
                self._stand_in_for_main_thread()
        if self._is_active:
            run_in_main(self._open_pipe)

    def _stand_in_for_main_thread(self) -> None:
        time.sleep(_ANSWER_SECONDS)
        if not self._is_received:
            UnlistedThread(_die_at_deadline)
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
            cls._masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    @classmethod
    def _unblock(cls) -> None:
        if (mask := cls._masks.pop(threading.get_ident(), None)) is not None:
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
