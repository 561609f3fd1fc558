"""The interactive view's code, for pages that cannot fetch it: js/loader.js unpacks what this packs."""

from __future__ import annotations

import gzip
import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_FOLDER = Path(__file__).with_name("js")


def script(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


@cache
def packed() -> bytes:
    """The view's files and BokehJS, as gzipped JSON by file name."""
    files = {path.name: script(path.name) for path in _FOLDER.iterdir() if path.suffix in (".js", ".css")}
    files["bokeh.min.js"] = _bokeh_source()
    return gzip.compress(json.dumps(files).encode(), compresslevel=2, mtime=0)


def _bokeh_source() -> str:
    """Read from the package's folder, since importing bokeh takes over a second. Without it there is no chart."""
    try:
        spec = find_spec("bokeh")
        folder = Path(spec.origin).parent if spec and spec.origin else None
        return (folder / "server/static/js/bokeh.min.js").read_text(encoding="utf-8") if folder else ""
    except (OSError, ValueError):
        return ""
