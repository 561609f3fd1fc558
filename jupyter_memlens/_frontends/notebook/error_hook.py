"""Learning of an error before IPython formats its traceback, for which it has no event."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable
from typing import Any

from jupyter_memlens._record.endings import behind_exit


class ErrorHook:
    def __init__(self, shell: Any, before_traceback: Callable[[], None]) -> None:
        self._shell = shell
        self._before_traceback = before_traceback
        self._was_replaced = "showtraceback" in vars(shell)
        self._show = shell.showtraceback
        self._quiet = contextlib.ExitStack()
        shell.showtraceback = self._show_after_telling

    def remove(self) -> None:
        self._quiet.close()
        if vars(self._shell).get("showtraceback") != self._show_after_telling:
            return  # the cell has put its own in place
        if self._was_replaced:
            self._shell.showtraceback = self._show
        else:
            del self._shell.showtraceback

    def _show_after_telling(self, *arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(KeyboardInterrupt):  # the cell is over, and its error has still to be shown
            self._before_traceback()
        error = sys.exc_info()[1]
        interrupt = behind_exit(error)
        if interrupt is error:
            return self._show(*arguments, **options)
        # The user has pressed Stop, and IPython would tell them how to exit.
        self._quiet.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "To exit: use")
        return self._show((type(interrupt), interrupt, None), exception_only=True)
