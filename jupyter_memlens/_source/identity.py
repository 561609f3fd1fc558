"""Telling a report's reader exactly which files and cells it names, and which of their lines."""

from __future__ import annotations

import hashlib
import os
from dataclasses import replace
from pathlib import PurePath
from typing import TypeVar

from jupyter_memlens._report.model import Finding, Fix, Line, Location, ReportData, SourceFile, TensorGroup
from jupyter_memlens._source.files import Source, Sources, loaded_modules
from jupyter_memlens._source.reloading import note_on_old_code, steps_after_edit

Place = TypeVar("Place", Location, Line, Fix)
Stored = TypeVar("Stored", Finding, TensorGroup)

_LONGEST_CELL = 100_000  # characters; a longer one would swell each update of the live view


def identified(report: ReportData, sources: Sources) -> ReportData:
    """A copy with `sources` and each fix's `afterwards`, in which lines count as they do in the editor."""
    places = _Places(report, sources)
    places.note(report.title)
    return replace(
        report,
        loop=report.loop and places.moved(report.loop),
        findings=[
            replace(places.within(finding), calls=list(map(places.moved, finding.calls))) for finding in report.findings
        ],
        tensors=list(map(places.within, report.tensors)),
        lines=list(map(places.moved, report.lines)),
        notes=[*places.notes_on_old_code(), *report.notes],
        sources=places.files(),
    )


def source_of(report: ReportData, file: str) -> SourceFile | None:
    """None where the report does not say."""
    return next((source for source in report.sources if source.file == file), None)


def without_cell_texts(report: ReportData) -> ReportData:
    """The report as it goes into a file. A cell may have a token in it, on a line that the report does not show."""
    sources = [replace(source, text=None) for source in report.sources]
    return replace(report, sources=sources, runs=list(map(without_cell_texts, report.runs)))


def digest_of(text: str) -> str:
    """By which a cell is found in IPython's history."""
    return hashlib.sha256(text.strip().encode(errors="backslashreplace")).hexdigest()


class _Places:
    """Goes through the places of one report, and notes the sources that they are in."""

    def __init__(self, report: ReportData, sources: Sources) -> None:
        self._report = report
        self._sources = sources
        self._named: dict[str, Source | None] = {}
        self._edited: set[str] = set()

    def note(self, label: str) -> Source | None:
        if label not in self._named:
            self._named[label] = self._sources.labelled(label)
        return self._named[label]

    def moved(self, place: Place) -> Place:
        source = self.note(place.file)
        if source is None or not source.lines_above:
            return place
        return replace(place, line=place.line + source.lines_above)

    def within(self, item: Stored) -> Stored:
        moved = replace(item, location=item.location and self.moved(item.location))
        if item.fix and self._note_on_old_code(item.location):  # the edit was made for lines that did not run
            moved.fix = None
            if isinstance(moved, Finding):
                moved.advice = "The file was edited after it was imported, and the edit has not taken effect yet."
        elif item.fix:
            moved.fix = self._fix(item.fix)
        return moved

    def _fix(self, fix: Fix) -> Fix:
        source = self.note(fix.file)
        if source is None:
            return fix
        self._edited.add(fix.file)
        steps = steps_after_edit(source, fix.line, self._identity(source), self._report)
        first_line = fix.old.split("\n")[0].strip()
        is_unique = sum(line.strip() == first_line for line in source.lines) == 1
        return replace(self.moved(fix), afterwards=steps, is_unique=is_unique)

    def _note_on_old_code(self, location: Location | None) -> str | None:
        source = self.note(location.file) if location else None
        if location is None or source is None:
            return None
        return note_on_old_code(source, location, self._identity(source), self._report)

    def notes_on_old_code(self) -> list[str]:
        notes = [self._note_on_old_code(finding.location) for finding in self._report.findings if finding.leak]
        return [note for note in dict.fromkeys(notes) if note]

    def files(self) -> list[SourceFile]:
        """A cell's whole text goes along only where an edit needs it."""
        found = [self._identity(source) for source in self._named.values() if source]
        return [each if each.file in self._edited else replace(each, text=None, digest=None) for each in found]

    def _identity(self, source: Source) -> SourceFile:
        """Kept with the source, since a run's report is made twice a second."""
        if source.identity is None:
            source.identity = _of_cell(source) if source.path is None else _of_file(source.label, source.path)
        return source.identity


def _of_cell(source: Source) -> SourceFile:
    if source.cell is None:
        return SourceFile(source.label)
    text = source.cell.text if len(source.cell.text) <= _LONGEST_CELL else None
    return SourceFile(source.label, cell_id=source.cell.id, text=text, digest=digest_of(source.cell.text))


def _of_file(label: str, path: str) -> SourceFile:
    real = os.path.realpath(path)
    return SourceFile(label, real, _aliases(path, real), _module_at(path))


def _aliases(path: str, real: str) -> list[str]:
    """A Jupyter server knows its folder by the name that it was given, links and all, and with "~" for the home."""
    home = os.path.expanduser("~")
    notebook = PurePath(os.environ.get("JPY_SESSION_NAME", ""))
    folders = [*map(str, notebook.parents), home] if notebook.is_absolute() else [home]
    spellings = [real, *(_respelled(real, os.path.realpath(folder), folder) for folder in folders)]
    if os.path.realpath(os.path.normpath(path)) == real:  # ".." after a link leads elsewhere
        spellings.append(os.path.normpath(path))
    spellings += [_respelled(spelling, home, "~") for spelling in spellings]
    if notebook.is_absolute() and notebook.drive == PurePath(real).drive:  # for a page that does not know its root
        spellings.append(os.path.join(".", os.path.relpath(real, os.path.realpath(notebook.parent))))
    return [spelling for spelling in dict.fromkeys(spellings) if spelling != real]


def _respelled(path: str, folder: str, other_name: str) -> str:
    if not PurePath(path).is_relative_to(folder):
        return path
    return str(other_name / PurePath(path).relative_to(folder))


def _module_at(path: str) -> str | None:
    for name, variables in loaded_modules().items():
        is_script = variables.get("__name__") == "__main__"
        if type(variables.get("__file__")) is str and variables["__file__"] == path and not is_script:
            return name
    return None
