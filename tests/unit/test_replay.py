"""The saved recording of every leak case gets the right diagnosis, with no kernel."""

import gzip

import pytest
from support.cases import Case, case_names, recording_path, report_faults

from jupyter_memlens._diagnose.verdict import diagnose
from jupyter_memlens._report.storage.codec import to_dict
from jupyter_memlens._report.storage.recordings import recording_from_json, recording_to_json


@pytest.mark.parametrize("name", case_names())
def test_case_replays_to_the_right_report(name):
    recording = recording_from_json(gzip.decompress(recording_path(name).read_bytes()).decode())
    report = diagnose(recording)
    assert report_faults(to_dict(report), Case.named(name).expect) == {}
    assert diagnose(recording_from_json(recording_to_json(recording))) == report
    (balance,) = report.balance
    assert balance.grown_bytes == recording.checkpoints[-1].resident - recording.checkpoints[0].resident
    assert sum(part.kept_bytes for part in balance.parts) == balance.grown_bytes
