"""A report in every form that a front end may choose from. None of them needs a kernel."""

from __future__ import annotations

from typing import Any

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._views.html import render_html
from jupyter_memlens._views.presentation import presented
from jupyter_memlens._views.text import render_text

MIME_TYPE = "application/vnd.jupyter-memlens.report+json"


def mime_bundle(data: ReportData) -> dict[str, Any]:
    return {MIME_TYPE: presented(data), "text/html": render_html(data), "text/plain": render_text(data)}
