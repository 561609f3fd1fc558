"""The file that a run's report was asked to go to, and where the report goes if it cannot."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

from jupyter_memlens._frontends.api.report import Report
from jupyter_memlens._report.storage.files import check_writable


class Destination:
    """Making one raises ValueError for a path that is no good, before the run."""

    def __init__(self, path: str | os.PathLike[str], rank: int | None) -> None:
        self._path = Path(os.path.expanduser(path)).absolute()  # the run may change the working folder
        if rank is not None:
            self._path = self._path.with_suffix(f".rank{rank}{self._path.suffix}")
        check_writable(self._path)
        self._modified_before = self._modified()

    def save(self, report: Report) -> str | None:
        """Returns what to tell the user where the report has not gone to that file."""
        try:
            self._check_not_opened_by_run()
            report.save(self._path)
        except (OSError, ValueError) as error:
            problem = getattr(error, "strerror", None) or str(error)
            return f"{problem} {self._save_elsewhere(report)}"
        return None

    def _modified(self) -> int | None:
        try:
            return self._path.stat().st_mtime_ns
        except OSError:
            return None

    def _check_not_opened_by_run(self) -> None:
        """A file that the run has opened is empty until its buffer is flushed."""
        if self._modified() not in (None, self._modified_before) and self._path.stat().st_size == 0:
            raise ValueError(f"Cannot save to {self._path}: the run itself has made that file.")

    def _save_elsewhere(self, report: Report) -> str:
        """Under a new name beside it, or else in the temporary folder."""
        for folder in (self._path.parent, None):
            with contextlib.suppress(OSError, ValueError):
                return f"The report is in {self._save_in(folder, report)} instead."
        return "The report was not saved. `jupyter_memlens.last()` returns it, and the command `memlens last` shows it."

    def _save_in(self, folder: Path | None, report: Report) -> str:
        descriptor, path = tempfile.mkstemp(self._path.suffix, f"{self._path.stem}.memlens-", folder)
        os.close(descriptor)
        try:
            report.save(path)
        except BaseException:
            os.unlink(path)
            raise
        return path
