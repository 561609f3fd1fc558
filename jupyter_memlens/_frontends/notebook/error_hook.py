"""Learning of an error before IPython formats its traceback, for which it has no event."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any


class ErrorHook:
    def __init__(self, shell: Any, before_traceback: Callable[[], None]) -> None:
        self._shell = shell
        self._before_traceback = before_traceback
        self._was_replaced = "showtraceback" in vars(shell)
        self._show = shell.showtraceback
        shell.showtraceback = self._show_after_telling

    def remove(self) -> None:
        if vars(self._shell).get("showtraceback") != self._show_after_telling:
            return  # the cell has put its own in place
        if self._was_replaced:
            self._shell.showtraceback = self._show
        else:
            del self._shell.showtraceback

    def _show_after_telling(self, *arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(KeyboardInterrupt):  # the cell is over, and its error has still to be shown
            self._before_traceback()
        return self._show(*arguments, **options)
