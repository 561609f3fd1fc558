"""asyncio: finished tasks, and queues that fill faster than they are emptied."""

from __future__ import annotations

from jupyter_memlens._libraries.library import Library, Remedy

LIBRARY = Library(
    "asyncio",
    remedies=(
        Remedy(
            "The queue is filled faster than it is emptied. Make it with `asyncio.Queue(maxsize=...)` and fill it with "
            "`await queue.put(item)`, so that the producer waits.",
            through=("asyncio.Queue",),
        ),
        Remedy(
            "A finished task keeps its result. Keep the tasks in a set, and drop each as it ends with "
            "`task.add_done_callback(tasks.discard)`.",
            keeps=("_asyncio.Future",),
        ),
    ),
)
