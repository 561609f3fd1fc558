"""`--save` replaces nothing but a report, and a report that cannot go there is not lost."""

import re

import pytest
from support.kernel import write_files

import jupyter_memlens

RESULTS = '{"accuracy": 0.9}'


@pytest.mark.parametrize(("name", "text"), [("config.json", '{"lr": 0.1}'), ("notes.html", "<p>mine</p>")])
def test_a_file_of_the_users_is_refused_before_the_run(memlens, tmp_path, name, text):
    write_files(tmp_path, {"train.py": "print('ran')", name: text})
    done = memlens("run", "--save", name, "train.py")
    assert (done.returncode, done.stdout, (tmp_path / name).read_text()) == (2, "", text)
    assert "no memlens report" in done.stderr


@pytest.mark.parametrize("name", ["run.json", "run.html"])
def test_an_earlier_report_is_replaced(memlens, tmp_path, name):
    for steps in (10, 20):
        write_files(tmp_path, {"train.py": f"for step in range({steps}):\n    pass"})
        assert memlens("run", "--quiet", "--save", name, "train.py").stderr == ""
    assert jupyter_memlens.load(tmp_path / name).iterations == 20


@pytest.mark.parametrize(
    "writing",
    [f"open('out.json', 'w').write({RESULTS!r})", f"unflushed = open('out.json', 'w')\nunflushed.write({RESULTS!r})"],
    ids=["closed", "still open"],
)
def test_a_file_that_the_run_writes_stays_and_the_report_goes_beside_it(memlens, tmp_path, writing):
    write_files(tmp_path, {"train.py": writing})
    done = memlens("run", "--quiet", "--save", "out.json", "train.py")
    assert (done.returncode, (tmp_path / "out.json").read_text()) == (0, RESULTS)
    assert jupyter_memlens.load(re.search(r"is in (\S+) instead", done.stderr)[1]).title == "train.py"


def test_a_report_whose_folder_has_gone_goes_to_the_temporary_one(memlens, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "runs").mkdir()
    write_files(tmp_path, {"train.py": "import os\nos.rmdir('runs')"})
    done = memlens("run", "--quiet", "--save", "runs/out.json", "train.py")
    [saved] = tmp_path.glob("out.memlens-*.json")
    assert (str(saved) in done.stderr, jupyter_memlens.load(saved).title) == (True, "train.py")
