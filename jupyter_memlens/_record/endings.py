"""How a run ended, from the exception that ended it."""

from __future__ import annotations

from jupyter_memlens._platform.runtime.frames import was_raised_by_c_code
from jupyter_memlens._platform.runtime.objects import class_module, class_name
from jupyter_memlens._platform.runtime.out_of_memory import refusal_in
from jupyter_memlens._record.guard import MemoryLimitExceeded
from jupyter_memlens._report.model import Status

_LONGEST_ENDING = 600
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")


class Terminated(KeyboardInterrupt):
    """It is never raised: like `python`, the process ends without running `finally` blocks."""


def status_of(error: BaseException | None) -> Status:
    error = behind_exit(error)
    if error is None:
        return "finished"
    if isinstance(error, MemoryLimitExceeded):
        return "limit"
    if isinstance(error, KeyboardInterrupt) or class_name(type(error)) == "CancelledError":
        return "interrupted"
    if refusal_in(error):
        return "out-of-memory"
    if isinstance(error, RuntimeError) and any(words in _message_of(error) for words in _OUT_OF_MEMORY):
        return "out-of-memory"
    return "out-of-memory" if isinstance(error, MemoryError) else "error"


def ending_of(error: BaseException | None) -> str | None:
    """The error's type. Its text is the user's data, and is given only where we or an allocator wrote it."""
    error = behind_exit(error)
    if error is None:
        return None
    text = ""
    if isinstance(error, MemoryLimitExceeded | Terminated):
        text = _message_of(error)
    elif status_of(error) == "out-of-memory" and was_raised_by_c_code(error):
        text = str(error) if class_module(type(error)).startswith("numpy.") else _message_of(error)
    return ": ".join(filter(None, (class_name(type(error)), text)))[:_LONGEST_ENDING]


def behind_exit(error: BaseException | None) -> BaseException | None:
    """Lightning answers an interrupt by exiting."""
    if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
        return error.__context__
    return error


def _message_of(error: BaseException) -> str:
    """Its first argument. `str` would run the `__str__` of the user's class."""
    return error.args[0] if error.args and type(error.args[0]) is str else ""
