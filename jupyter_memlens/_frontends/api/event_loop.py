"""An event loop for a test's `async` step, also where one is running already."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio


class OwnEventLoop:
    """It is made when it is first needed, and serves all calls of the step."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    @contextlib.contextmanager
    def ready_to_run(self) -> Iterator[asyncio.AbstractEventLoop]:
        """Sets a running loop aside: a cell runs inside the kernel's, and asyncio allows a thread one at a time."""
        import asyncio  # a script does without it

        self._loop = self._loop or asyncio.new_event_loop()
        outer = asyncio._get_running_loop()
        task = asyncio.current_task(outer) if outer else None
        if outer and task:
            asyncio._leave_task(outer, task)
        asyncio._set_running_loop(None)
        try:
            yield self._loop
        finally:
            asyncio._set_running_loop(outer)
            if outer and task:
                asyncio._enter_task(outer, task)

    def close(self) -> None:
        if self._loop:
            self._loop.close()
