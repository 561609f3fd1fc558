"""With MEMLENS_DEBUG=1, writing a run's recording to a file, from which its report can be made again."""

from __future__ import annotations

import tempfile
from dataclasses import replace

from jupyter_memlens._platform.runtime import debug
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._report.model import ReportData
from jupyter_memlens._report.storage.recordings import recording_to_json
from jupyter_memlens._source.identity import without_cell_texts


def write_for_debugging(recording: Recording, report: ReportData) -> None:
    if not debug.is_on():
        return
    for finding in report.findings:
        debug.log(f"{finding.cause} on {finding.device}: {finding.summary}")
    text = recording_to_json(replace(recording, sources=without_cell_texts(report).sources))
    try:
        with tempfile.NamedTemporaryFile("w", prefix="memlens-recording-", suffix=".json", delete=False) as file:
            file.write(text)
    except OSError as error:
        debug.log(f"the recording could not be written: {error}")
    else:
        debug.log(f"the recording is in {file.name}")
