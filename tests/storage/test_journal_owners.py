"""Which run a notebook gets back, as notebooks are renamed, copied, deleted and replaced."""

import os
import time

import nbformat
import pytest

from jupyter_memlens._report.model import ReportData, SourceFile
from jupyter_memlens._report.storage import owner as module
from jupyter_memlens._report.storage.journal import Journal, latest
from jupyter_memlens._report.storage.journal_folder import MAX_RUNS_AN_OWNER
from jupyter_memlens._report.storage.owner import JournalOwner, current_owner, remember_owner

with_and_without_cell_ids = pytest.mark.parametrize("cell", ["c1", None])


class Project:
    def __init__(self, folder):
        self.folder = folder

    def save(self, name, cell="c1"):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(id=cell or "other")])
        nbformat.write(notebook, self.folder / name)

    def rename(self, old, new):
        os.replace(self.folder / old, self.folder / new)

    def owner(self, name, kernel):
        path = name and str(self.folder / name)
        return JournalOwner(str(self.folder), path, kernel, bool(path) and os.path.isfile(path))

    def run(self, name, kernel, status, cell=None):
        time.sleep(0.02)  # a tick of the coarsest clock
        sources = [SourceFile("In[2]", cell_id=cell)]
        data = ReportData(status=status, title="In[2]", started="2025-03-04T15:16:17+00:00", sources=sources)
        Journal(self.owner(name, kernel)).write(data)

    def last(self, name, kernel):
        """The run's status, and what is said of its owner."""
        found = latest(self.owner(name, kernel))
        return found and (found.status, found.ending)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMLENS_JOURNAL_DIR", str(tmp_path / "journals"))
    return Project(tmp_path)


@pytest.fixture
def renamed(project, cell):
    """Untitled.ipynb became train.ipynb, whose kernel was then killed."""
    project.save("train.ipynb", cell)
    project.run("Untitled.ipynb", "first", "killed", cell)
    return project


@with_and_without_cell_ids
def test_the_restarted_kernel_knows_its_run_under_any_name(renamed):
    assert renamed.last("train.ipynb", "first") == renamed.last("Untitled.ipynb", "first") == ("killed", None)


@pytest.mark.parametrize("cell", ["c1"])
def test_a_saved_cell_tells_a_new_kernel_whose_run_it_is(renamed):
    renamed.save("Untitled.ipynb", "c2")
    assert renamed.last("train.ipynb", "second") == ("killed", None)
    assert renamed.last("Untitled.ipynb", "third") is None


@pytest.mark.parametrize("cell", [None])
@pytest.mark.parametrize("name", ["train.ipynb", "Untitled.ipynb"])
def test_where_the_owner_is_unsure_the_report_says_whose_it_is_and_when(renamed, name):
    renamed.save("Untitled.ipynb")
    status, ending = renamed.last(name, "second")
    assert status == "killed"
    assert "In[2] in a notebook that was opened as Untitled.ipynb, begun on 2025-03-04 at 15:16" in ending


@with_and_without_cell_ids
@pytest.mark.parametrize("kernel", ["second", "third"])
def test_a_deleted_notebooks_run_does_not_hide_that_of_the_one_that_took_its_name(project, cell, kernel):
    project.save("train.ipynb", "old")
    project.run("train.ipynb", "first", "finished", cell and "old")
    project.save("train.ipynb", cell)
    project.run("Untitled.ipynb", "second", "killed", cell)
    assert project.last("train.ipynb", kernel)[0] == "killed"


def test_a_deleted_notebooks_run_is_not_passed_off_as_its_namesakes(project):
    project.save("train.ipynb", "old")
    project.run("train.ipynb", "first", "finished", "old")
    project.save("train.ipynb", "new")
    assert "may be another notebook's" in project.last("train.ipynb", "second")[1]


@with_and_without_cell_ids
def test_a_neighbour_or_a_copy_does_not_get_the_run(project, cell):
    for name in ("a.ipynb", "a-Copy1.ipynb"):
        project.save(name, cell)
    project.save("b.ipynb", "c2")
    project.run("a.ipynb", "first", "killed", cell)
    project.run(None, None, "killed")  # a script
    assert project.last("a.ipynb", "second") == ("killed", None)
    assert project.last("a-Copy1.ipynb", "third") is project.last("b.ipynb", "fourth") is None


def test_a_run_from_a_kernel_that_knew_no_name_is_shown_only_if_it_was_killed(project):
    project.save("a.ipynb")
    project.run(None, "first", "finished")
    assert project.last("a.ipynb", "second") is None
    project.run(None, "first", "killed")
    assert str(project.folder) in project.last("a.ipynb", "second")[1]


@with_and_without_cell_ids
def test_the_next_untitled_notebook_does_not_push_the_run_out(renamed):
    renamed.save("Untitled.ipynb", "c2")
    for _ in range(MAX_RUNS_AN_OWNER + 1):
        renamed.run("Untitled.ipynb", "second", "finished", "c2")
    assert renamed.last("train.ipynb", "first") == ("killed", None)


def test_the_owner_is_the_notebook_where_it_is_known(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(module, "_remembered", {})
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    here = os.getcwd()
    assert current_owner({}).name == here
    assert current_owner({"_dh": [tmp_path / "start", tmp_path]}).name == str(tmp_path / "start")
    assert current_owner({"__session__": "a.ipynb"}).name == os.path.join(here, "a.ipynb")
    monkeypatch.setenv("JPY_SESSION_NAME", str(tmp_path / "b.ipynb"))
    assert current_owner({}).name == current_owner().name == str(tmp_path / "b.ipynb")
    in_vs_code = {"__vsc_ipynb_file__": str(tmp_path / "c.ipynb"), "_dh": [tmp_path]}
    assert current_owner(in_vs_code).name == str(tmp_path / "c.ipynb")
    remember_owner(in_vs_code)
    after_reset = {"_dh": [tmp_path / "elsewhere"]}
    assert current_owner(after_reset) == current_owner(in_vs_code)
