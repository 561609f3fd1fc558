"""`%memlens` and `%%memlens`, as IPython lists and explains them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from IPython.core.magic import Magics, cell_magic, line_magic, magics_class

from jupyter_memlens._frontends.notebook.host import NotebookHost

if TYPE_CHECKING:
    from jupyter_memlens._frontends.notebook.commands import Commands


@magics_class
class MemlensMagics(Magics):
    def __init__(self, host: NotebookHost, run_cell: Callable[[str, str], Any]) -> None:
        super().__init__(host.shell)
        self._host = host
        self._run_cell = run_cell
        self._commands: Commands | None = None

    def close(self) -> None:
        """The extension is being unloaded."""
        if self._commands:
            self._commands.close()

    @cell_magic("memlens")  # type: ignore[arg-type]
    def profile(self, line: str, cell: str) -> Any:
        """Watch the cell's loop, and say whether memory leaks, what holds it, and what to change.

        Usage::

            %%memlens [-o NAME] [--loop LINE] [--watch EXPR]... [--limit SIZE|off] [--save FILE] [--quiet]
                      [--peak] [--native]

        -o NAME
            Bind the report to this variable, also when the cell fails.
        --loop LINE
            Follow the loop on this line (%%memlens is line 1). Otherwise it is the outermost loop, the one where
            memory grew, or the one inside called code such as trainer.fit().
        --watch EXPR
            Also try this quantity as the explanation of peaks: --watch "len(sample['boxes'])". May be repeated.
        --limit SIZE|off
            Stop the cell before the kernel and its workers hold more than this: 8GB, "8 GiB", 80%. By default it
            is stopped just short of being killed; "off" lets it run on.
        --save FILE
            Write the report to a .json or .html file.
        --quiet
            Show nothing.
        --peak
            Measure the parts of a training step, and the largest batch that fits. One step is enough.
        --native
            Find the C stack behind a leak that no Python object accounts for. It needs memray.

        A verdict needs at least 8 iterations, and 30 are better. See also %memlens?
        """
        return self._run_cell(line, cell)

    @line_magic("memlens")  # type: ignore[arg-type]
    def command(self, line: str) -> None:
        """Ask what holds this kernel's memory, or bring back and compare reports.

        Usage::

            %memlens top [EXPR]      variables by what deleting them would free; with EXPR, what is inside it
            %memlens why EXPR        every path that keeps that object alive, and the statements that free it
            %memlens auto on|off     watch every cell, and speak up only when it matters
            %memlens cells           memory by cell since `auto on`
            %memlens scan [EXPR]     tensors that keep an autograd graph alive, without running anything
            %memlens fix             apply the last report's edit
            %memlens last            the latest run, also one whose kernel was killed
            %memlens compare [A B]   did the fix work? Reports or files; by default the last two runs
            %memlens load FILE       a saved report
            %memlens release         drop what IPython keeps (Out, _, the last traceback), and return free memory

        To profile a cell, start it with %%memlens.
        """
        from jupyter_memlens._frontends.notebook.commands import Commands  # a run does without them

        self._commands = self._commands or Commands(self._host)
        self._commands.run(line)
