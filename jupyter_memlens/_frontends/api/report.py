"""The report as users meet it."""

from __future__ import annotations

import json
import os
from typing import Any

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._report.storage.codec import to_dict
from jupyter_memlens._report.storage.files import check_writable, write_text
from jupyter_memlens._source.identity import without_cell_texts
from jupyter_memlens._views.bundle import mime_bundle
from jupyter_memlens._views.page import render_page
from jupyter_memlens._views.text import render_text


class Report(ReportData):
    """What a run, a scan or a comparison found. It is plain data, and keeps none of your objects alive.

    Its attributes are the keys of `to_dict()`. Print it for text; as a cell's value, it shows the full view.
    """

    __module__ = "jupyter_memlens"

    def to_dict(self) -> dict[str, Any]:
        """The JSON form."""
        return to_dict(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.json` file, or one self-contained `.html` page. `load` reads both.

        It replaces only an earlier report or an empty file, and raises ValueError for any other.
        """
        check_writable(path)
        is_page = os.fspath(path).lower().endswith(".html")
        stored = without_cell_texts(self)
        write_text(path, render_page(stored) if is_page else json.dumps(to_dict(stored)))

    def widget(self) -> Any:
        """The interactive view, for anywhere that ipywidgets runs."""
        from jupyter_memlens._views.widget import make_widget  # ipywidgets imports IPython, which a script does without

        return make_widget(self)

    def __str__(self) -> str:
        return render_text(self)

    __repr__ = __str__

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return mime_bundle(self)


def as_report(data: ReportData) -> Report:
    return Report(**vars(data))
