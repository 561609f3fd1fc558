"""An edit to a file changes the bytes of its own lines, and no others."""

import random

import pytest

from jupyter_memlens._fixes.applying import edit_file
from jupyter_memlens._report.model import Fix


def test_every_line_keeps_its_own_end(tmp_path):
    path, chance = tmp_path / "train.py", random.Random(0)
    for _ in range(100):
        ends = [chance.choice([b"\n", b"\r\n"]) for _ in range(5)] + [chance.choice([b"\n", b""])]
        lines = [b"x%d = f()" % number for number in range(6)]
        path.write_bytes(b"".join(map(bytes.__add__, lines, ends)))
        at = chance.randrange(6)
        edit_file(str(path), [Fix("train.py", at + 1, f"x{at} = f()", f"x{at} = f().detach()")])
        lines[at] += b".detach()"
        assert path.read_bytes() == b"".join(map(bytes.__add__, lines, ends))


@pytest.mark.parametrize("spelling", [b"\x87\x90", b"\x81\xe0", b"\xfa\x4a"])
def test_a_character_with_two_spellings_keeps_the_one_that_it_has(tmp_path, spelling):
    path, text = tmp_path / "train.py", b"# coding: cp932\n# %b\nkept.append(%b)  # %b\n"
    path.write_bytes(text % (spelling, b"loss", spelling))
    old = f"kept.append(loss)  # {spelling.decode('cp932')}"
    edit_file(str(path), [Fix("train.py", 3, old, old.replace("loss", "loss.detach()"))])
    assert path.read_bytes() == text % (spelling, b"loss.detach()", spelling)


def test_a_line_that_has_only_moved_is_edited_where_it_is_now(tmp_path):
    path = tmp_path / "train.py"
    path.write_text("import os\n\nkept.append(loss)\n")
    fix = Fix("train.py", 1, "kept.append(loss)", "kept.append(loss.detach())", is_unique=True)
    edit_file(str(path), [fix])
    assert path.read_text() == "import os\n\nkept.append(loss.detach())\n"
    with pytest.raises(ValueError, match="has the edit already"):
        edit_file(str(path), [fix])


@pytest.mark.parametrize(("was_unique", "copies"), [(False, 1), (True, 2)])
def test_a_line_that_could_be_another_is_left_alone(tmp_path, was_unique, copies):
    path = tmp_path / "train.py"
    text = "pass\n" + "kept.append(loss)\n" * copies
    path.write_text(text)
    fix = Fix("train.py", 1, "kept.append(loss)", "kept.append(loss.detach())", is_unique=was_unique)
    with pytest.raises(ValueError, match="has changed since the run"):
        edit_file(str(path), [fix])
    assert path.read_text() == text
