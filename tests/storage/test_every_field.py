"""Any report that can be saved opens again: every kind, with every field set, from the model's own annotations."""

import dataclasses
import json
import random
import typing

import pytest
from support.reports import RELEASED

import jupyter_memlens
from jupyter_memlens._frontends.api.report import as_report
from jupyter_memlens._report.model import Kind, ReportData, SourceFile
from jupyter_memlens._report.storage.files import read_report
from jupyter_memlens._report.storage.journal import Journal, latest
from jupyter_memlens._report.storage.owner import JournalOwner

TEXTS = ["losses[*]", "größe", "</script><!--", 'a "b"\\\n', "\u2028"]


def any_of(hint, chance, inside=()):
    """No value is None or empty, except where a record would contain itself for the second time."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        hints = typing.get_type_hints(hint).items()
        return well_formed(hint(**{name: any_of(each, chance, (*inside, hint)) for name, each in hints}), chance)
    if origin is typing.Literal:
        return chance.choice(arguments)
    if origin is list:
        return [any_of(arguments[0], chance, inside) for _ in range(2 * (inside.count(arguments[0]) < 2))]
    if origin is dict:
        return {"private": any_of(arguments[1], chance, inside), "peak": any_of(arguments[1], chance, inside)}
    if arguments:
        return any_of(arguments[0], chance, inside)
    plain = {bool: [True, False], int: [1, 4096, 10**12], float: [0.1, 2.0, 3e9], str: TEXTS}
    return chance.choice(plain[hint])


def well_formed(record, chance):
    if isinstance(record, SourceFile):
        record.text = None  # it is never written to a file
    if isinstance(record, ReportData):
        record.status = chance.choice(["finished", "error", "limit", "out-of-memory"])
    return record


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", typing.get_args(Kind))
def test_a_report_with_every_field_set_comes_back_from_a_file_a_page_and_a_journal(kind, seed, tmp_path, monkeypatch):
    data = dataclasses.replace(any_of(ReportData, random.Random(seed)), kind=kind)
    for name in ("report.json", "report.html"):
        as_report(data).save(tmp_path / name)
        assert read_report(tmp_path / name) == data
    monkeypatch.setenv("MEMLENS_JOURNAL_DIR", str(tmp_path / "journals"))
    run = dataclasses.replace(data, runs=[])
    Journal(JournalOwner("a")).write(run)
    assert latest(JournalOwner("a")) == run


def test_a_released_report_with_an_anatomy_opens_whole_and_can_be_shown_and_compared():
    report = jupyter_memlens.load(RELEASED / "step.json")
    (stored,) = json.loads((RELEASED / "step.json").read_bytes())["anatomy"]
    (loaded,) = report.to_dict()["anatomy"]
    assert {key: loaded[key] for key in stored} == stored
    assert "activations" in str(report)
    assert jupyter_memlens.compare(report, RELEASED / "step.json").summary


def test_a_report_that_is_nested_300_deep_is_refused(tmp_path):
    part = '{"name": "a", "kept_bytes": 1, "parts": [' * 300 + "]}" * 300
    (tmp_path / "deep.json").write_text(f'{{"format": 1, "findings": [], "remainder": [{part}]}}')
    with pytest.raises(ValueError, match=r"deep\.json.*nested"):
        jupyter_memlens.load(tmp_path / "deep.json")
