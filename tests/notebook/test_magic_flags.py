"""Options of the magics, and the refusal of wrong ones before any of the cell runs."""

import json

import pytest
from support.cells import HEALTHY, LEAK
from support.kernel import profiled

MISTAKES = {  # flags: what the message has to mention
    "--frobnicate": "--frobnicate",
    "stray": "stray",
    "-o": "-o",
    "-o 2fast": "2fast",
    "-o class": "class",
    "--loop": "--loop",
    "--loop three": "three",
    "--loop 2": "line 2",
    "--loop 99": "99",
    "--watch 'len(x'": "len(x",
    "--watch 'x = 1'": "x = 1",
    "--limit lots": "lots",
    "--limit 8XB": "8XB",
    "--limit=-1GB": "-1GB",
    "--limit 0": "0",
    "--limit nan": "nan",
    "--limit 150%": "150%",
    "--save no/such/folder/run.json": "folder",
    "--watch 'unclosed": "quot",
}


@pytest.mark.parametrize("flags", MISTAKES)
def test_mistake_is_refused_before_the_cell_runs(kernel, flags):
    outcome = kernel.attempt(f"%%memlens {flags}\nran = True\nfor i in range(20):\n    pass")
    assert outcome.error == "UsageError"
    assert MISTAKES[flags] in outcome.reply["evalue"]
    assert not kernel.value("'ran' in globals()")


@pytest.mark.parametrize("line", ["frobnicate", "load", "scan no_such_name", "compare no_such_name other"])
def test_line_magic_refuses_a_mistake(kernel, line):
    assert kernel.attempt(f"%memlens {line}").error == "UsageError"


@pytest.mark.parametrize("size", ["8G", "8gb", '"8 GiB"', "1.5GB", "80%", "off"])
def test_limit_is_read_as_people_type_it(kernel, size):
    assert kernel.profile(HEALTHY, f"--limit {size}")["status"] == "finished"


def test_help_describes_every_flag(kernel):
    pages = kernel.run("%%memlens?").reply["payload"]
    for flag in ("-o", "--loop", "--watch", "--limit", "--save", "--quiet"):
        assert flag in pages[0]["data"]["text/plain"]


def test_output_flag_binds_only_that_name(kernel):
    names = "[name for name in globals() if not name.startswith('_')]"
    before = set(kernel.value(names))
    kernel.run("%%memlens -o mine\nfor i in range(20):\n    pass")
    assert set(kernel.value(names)) - before == {"mine", "i"}
    assert kernel.value("isinstance(mine, jupyter_memlens.Report)")


def test_quiet_shows_nothing_and_still_reports(kernel):
    outcome = kernel.run(profiled(LEAK, "--quiet"))
    assert (outcome.displays, outcome.text.strip()) == ([], "")
    assert kernel.report()["leak"] is True


def test_save_writes_the_report(kernel):
    report = kernel.profile(LEAK, '--save "my run.json"')
    saved = json.loads((kernel.folder / "my run.json").read_text(encoding="utf-8"))
    assert saved["format"] == 1
    assert saved["findings"] == report["findings"]


@pytest.mark.linux_probes
def test_watched_value_explains_the_peak(fresh_kernel):
    fresh_kernel.run("""
        import functools
        zoom = functools.partial(dict.get, {11: 150, 29: 110, 44: 190})

        def render(page):
            return np.ones(125_000 * zoom(page, 2 + page % 3)).sum()
    """)
    cell = "for page in range(60):\n    render(page)\n    time.sleep(0.005)"
    report = fresh_kernel.profile(cell, "--watch 'page % 7' --watch 'zoom(page, 3)'")
    assert report["cause"] == "input-size"
    assert report["findings"][0]["quantity"] == "zoom(page, 3)"


def test_watch_that_raises_becomes_a_note(kernel):
    report = kernel.profile(HEALTHY, "--watch undefined_name")
    assert (report["status"], report["iterations"]) == ("finished", 40)
    assert any("undefined_name" in note for note in report["notes"])
