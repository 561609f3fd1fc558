"""The first code of ours that runs in another process. It calls home, and sleeps until it is asked for something.

It travels as text, and imports nothing but Python's built-in parts until then, so a process that is never asked pays
only for one sleeping thread. That thread ends as soon as the other side hangs up.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import contextlib
import os
import sys

_HIGH_NUMBER = 768  # out of the way of a program that closes descriptors which it did not open
_LONGEST_REQUEST = 100


def start(address: str) -> None:
    """Runs `answer` in a thread that `threading` does not list, and that receives no signal."""
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        with contextlib.suppress(RuntimeError):  # out of threads
            _thread.start_new_thread(answer, (address,))
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def answer(address: str) -> None:
    """Nothing that goes wrong here may show in the process's output."""
    with contextlib.suppress(BaseException):
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        descriptor = _connect(address)
        identity = os.fstat(descriptor).st_ino
        try:
            os.write(descriptor, b"%d\n" % os.getpid())
            request = os.read(descriptor, _LONGEST_REQUEST).decode().strip()
            if request and os.fstat(descriptor).st_ino == identity:
                _serve(descriptor, request)
        finally:
            if os.fstat(descriptor).st_ino == identity:
                os.close(descriptor)


def _connect(address: str) -> int:
    import fcntl

    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(None)
        connection.connect(address)
        try:
            return fcntl.fcntl(connection.fileno(), fcntl.F_DUPFD_CLOEXEC, _HIGH_NUMBER)
        except OSError:  # the limit on descriptors is lower
            return os.dup(connection.fileno())
    finally:
        connection.close()


def _serve(descriptor: int, request: str) -> None:
    # A child that was forked in the middle of an import would wait for that import for ever.
    importing = _thread.allocate_lock()
    if "jupyter_memlens._frontends.remote" not in sys.modules:
        os.register_at_fork(
            before=importing.acquire, after_in_parent=importing.release, after_in_child=importing.release
        )
    try:
        with importing:
            from jupyter_memlens._frontends.remote import serve
    except Exception:
        os.write(descriptor, b"{}\n")  # a message with nothing in it
        return
    serve(descriptor, request)
