"""All that it takes to open what earlier releases have stored. No other module knows of their forms.

A report's keys are only ever added, each with a default, so format 1 needs no rewriting.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jupyter_memlens._report.model import FORMAT
from jupyter_memlens._report.storage.owner import Claim, JournalOwner

REMEDY = "Load a file written by --save or report.save(), as it was written."


def migrate_report(obj: object) -> dict[str, Any]:
    """The JSON of a report in the present format. Raises ValueError for a newer one, and for what is no report."""
    version = obj.get("format") if isinstance(obj, dict) else None
    if type(version) is int and version > FORMAT:
        raise ValueError(
            f"The report has format {version}, and this version of jupyter_memlens reads format {FORMAT}. "
            "Upgrade jupyter_memlens to read it."
        )
    if version != FORMAT or not isinstance(obj, dict) or "findings" not in obj:
        raise ValueError(f'This is not a memlens report, which has "format": {FORMAT} and "findings". {REMEDY}')
    return obj


def claim_without_owner(is_named: Callable[[str], bool], reader: JournalOwner) -> Claim:
    """For a journal of 0.1.0, which has only a digest of its owner's name. `is_named` tests a name against that."""
    if is_named(reader.name):
        return Claim.OWN
    if is_named(reader.folder):
        return Claim.SAME_FOLDER
    return Claim.OTHERS
