"""A report as one interactive HTML file that makes no request."""

from __future__ import annotations

import json
from base64 import b64encode
from html import escape

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._views import assets
from jupyter_memlens._views.html import render_html
from jupyter_memlens._views.presentation import presented
from jupyter_memlens._views.wording import printable

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title}</title>
<script type="application/json" id="memlens-report">{report}</script>
<style>
:root {{ color-scheme: light dark; }}
body {{ max-width: 1000px; margin: 24px auto; padding: 0 12px; font-family: system-ui, sans-serif; }}
</style>
</head>
<body>
<main>{static}</main>
<script type="application/octet-stream" id="memlens-assets">{assets}</script>
<script type="module">
{loader}
await showPage();
</script>
</body>
</html>
"""
_POLICY = "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval' blob:; style-src 'unsafe-inline'; img-src data:"


def render_page(data: ReportData) -> str:
    """The static view is there too, for readers with scripts turned off."""
    return _PAGE.format(
        policy=_POLICY,
        title=escape(printable(f"memlens: {data.title or data.kind}")),
        # With no "<" in it, no text in the report can end the script element.
        report=json.dumps(presented(data)).replace("<", "\\u003c"),
        static=render_html(data),
        assets=b64encode(assets.packed()).decode(),
        loader=assets.script("loader.js"),
    )
