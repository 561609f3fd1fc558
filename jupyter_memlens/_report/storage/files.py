"""Reports on disk, as JSON or inside the HTML page that shows them."""

from __future__ import annotations

import json
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from jupyter_memlens._report.model import ReportData
from jupyter_memlens._report.storage.codec import from_dict
from jupyter_memlens._units import MB, format_bytes

MAX_FILE_BYTES = 20 * MB  # a page with BokehJS in it takes about 2 MB

_SUFFIXES = (".json", ".html")
_REPORT_TAG = re.compile(r"""<script\s[^<>]{0,200}?\bid=["']?memlens-report\b[^<>]{0,200}>\s*(?=\{)""", re.IGNORECASE)
_KEYS_OF_A_REPORT = {"format", "kind", "findings", "timeline"}
_REMEDY = "Load a file written by --save or report.save()."


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse before a long run what would fail after it."""
    target = _expand(path)
    if os.path.isdir(target):
        cause = f"it is a folder. Give a file name, such as {target / 'report.html'}"
    elif target.suffix.lower() not in _SUFFIXES:
        cause = "its name should end in .json for the data, or in .html for a page that opens in a browser"
    elif not os.path.isdir(target.parent):
        cause = f"the folder {target.parent} does not exist. Create it, or choose another"
    elif os.path.exists(target) and not (os.path.isfile(target) and os.access(target, os.W_OK)):
        cause = "it is read-only or not a regular file. Choose another name"
    elif os.path.exists(target) and not _may_be_replaced(target):
        cause = "that file is no memlens report, and would be lost. Choose another name, or delete it"
    elif not os.access(target.parent, os.W_OK | os.X_OK):
        cause = f"the folder {target.parent} is read-only. Choose another"
    else:
        return
    raise ValueError(f"Cannot save to {target}: {cause}.")


def _may_be_replaced(path: Path) -> bool:
    """Whether a file is empty, as `mktemp` leaves one, or is a report as we write them, in any format."""
    try:
        text = _decode(_read_bytes(path))
        if not text:
            return True
        content = _parse(text)
    except (OSError, ValueError):
        return False
    is_inside_a_page = text.startswith("<") and not _REPORT_TAG.search(text.partition("<body")[0])
    return isinstance(content, dict) and content.keys() >= _KEYS_OF_A_REPORT and not is_inside_a_page


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write all of `text`, or leave the file as it was."""
    check_writable(path)
    target = Path(os.path.realpath(_expand(path)))
    draft = target.with_name(f".memlens-{os.urandom(6).hex()}.tmp")
    try:
        draft.write_bytes(text.encode(errors="backslashreplace"))  # a file name can hold lone surrogates
        with suppress(OSError):
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, f"Cannot save to {path}: {error.strerror}. Choose another place.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def read_report(path: str | os.PathLike[str]) -> ReportData:
    source = _expand(path)
    try:
        return from_dict(_parse(_decode(_read_bytes(source))))
    except FileNotFoundError:
        raise ValueError(f"Cannot load {source}: there is no such file. Check {source.absolute().parent}.") from None
    except OSError as error:
        raise ValueError(f"Cannot load {source}: {error.strerror}. Check the path and its permissions.") from None
    except ValueError as error:
        raise ValueError(f"Cannot load {source}. {error}") from None


def _expand(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))


def _read_bytes(path: Path) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would block
        raise ValueError(f"It is {'a folder' if stat.S_ISDIR(status.st_mode) else 'not a regular file'}. {_REMEDY}")
    if status.st_size > MAX_FILE_BYTES:
        sizes = f"{format_bytes(status.st_size)}, and a report has at most {format_bytes(MAX_FILE_BYTES)}"
        raise ValueError(f"It is too large: it has {sizes}. {_REMEDY}")
    with path.open("rb") as file:
        return file.read(MAX_FILE_BYTES)


def _decode(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content)).strip()
    except UnicodeDecodeError as error:
        if error.end == len(content):
            return content.decode(json.detect_encoding(content), "ignore").strip()  # cut off inside a character
        raise ValueError(f"It is not UTF-8 or UTF-16 text (see byte {error.start}). {_REMEDY}") from None


def _parse(text: str) -> object:
    if not text:
        raise ValueError("It is empty. Save the report again.")
    if text.startswith(("{", "[")):
        return _parse_json(text)
    tag = _REPORT_TAG.search(text)
    if tag:
        return _parse_json(text[tag.end() :].partition("</script")[0].rstrip())
    if text.startswith("<"):
        raise ValueError(f"The page has no memlens report in it: it is another page, or was cut short. {_REMEDY}")
    raise ValueError(f"This is not a memlens report, which is JSON or HTML. {_REMEDY}")


def _parse_json(text: str) -> object:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError(f"Its JSON is nested too deeply to be a report. {_REMEDY}") from None
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or error.pos >= len(text) or not text.endswith(("}", "]")):
            raise ValueError("It is truncated: its JSON stops before the end. Copy or save it again.") from None
        raise ValueError(f"Its JSON is damaged at line {error.lineno}, column {error.colno}. {_REMEDY}") from None
    except ValueError:
        raise ValueError(f"Its JSON has a number too long to be a report's. {_REMEDY}") from None
