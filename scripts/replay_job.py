"""Run by `dev.py replay` in the project's environment."""

import sys
from pathlib import Path

from jupyter_memlens._diagnose.verdict import diagnose
from jupyter_memlens._report.storage.recordings import recording_from_json
from jupyter_memlens._views.text import render_text

for path in sys.argv[1:]:
    print(render_text(diagnose(recording_from_json(Path(path).read_text(encoding="utf-8")))))
