"""A report says which file it means, and what to run after its edit."""

import os
import re
from pathlib import Path

import pytest
from support.kernel import Kernel, write_files

STEP = "kept = []\n\ndef step(model, x):\n    kept.append(model(x).sum())\n"
METER = "class Meter:\n    kept = []\n\n    def add(self, y):\n        self.kept.append(y)\n"
STEPS = "for i in range(40):\n    step(model, x)"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home").resolve()


@pytest.fixture(scope="module")
def project(home):
    """A kernel whose notebook the server knows as ~/project/a.ipynb."""
    pytest.importorskip("torch")
    env = {"HOME": str(home), "USERPROFILE": str(home), "JPY_SESSION_NAME": str(home / "project" / "a.ipynb")}
    env["MALLOC_MMAP_THRESHOLD_"] = "65536"  # or the fixed loops fragment the heap, and really do grow
    with Kernel(env=env, folder=home / "disk") as kernel:
        kernel.run("""
            %load_ext jupyter_memlens
            import importlib, torch
            model = torch.nn.Sequential(torch.nn.Linear(16, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1))
            x = torch.randn(1000, 16)
        """)
        yield kernel


def fix_after(kernel, files, setup, cell):
    write_files(kernel.folder, files)
    kernel.run(f"importlib.invalidate_caches()\n{setup}")
    report = kernel.profile(cell)
    fix = report["findings"][0]["fix"]
    return fix, next(source for source in report["sources"] if source["file"] == fix["file"])


def follow(kernel, fix, source):
    path = Path(source["path"])
    path.write_text(path.read_text().replace(fix["old"], fix["new"]))
    kernel.run(re.match(r"Run `(.*?)`", fix["afterwards"])[1])


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_a_file_has_its_real_path_and_the_name_that_the_server_has_for_it(project, home):
    (home / "project").symlink_to(home / "disk")
    _, source = fix_after(project, {"linked.py": STEP}, "from linked import step", STEPS)
    assert (source["path"], source["module"]) == (str(home / "disk" / "linked.py"), "linked")
    assert {str(home / "project" / "linked.py"), "~/project/linked.py"} <= set(source["aliases"])


def test_the_steps_renew_a_function_imported_under_another_name(project):
    fix, source = fix_after(
        project, {"train.py": STEP}, "from train import step as train", STEPS.replace("step", "train")
    )
    follow(project, fix, source)
    assert project.profile(STEPS.replace("step", "train"))["leak"] is False


def test_the_steps_name_the_instances_of_a_subclass(project):
    files = {"meters.py": f"{METER}\nclass Mean(Meter):\n    pass\n"}
    cell = "for i in range(40):\n    mean.add(model(x).sum())"
    fix, source = fix_after(project, files, "from meters import Mean\nmean = Mean()", cell)
    assert "Make `mean` again" in fix["afterwards"]
    follow(project, fix, source)
    project.run("mean = Mean()")
    assert project.profile(cell)["leak"] is False


def test_an_edit_that_has_not_taken_effect_is_pointed_out(project):
    fix, source = fix_after(project, {"stale.py": STEP}, "import stale\nfrom stale import step", STEPS)
    assert not [note for note in project.report()["notes"] if "still has the code" in note]
    Path(source["path"]).write_text(STEP.replace(fix["old"], fix["new"]))
    for half_measure in ("pass", "importlib.reload(stale)"):
        project.run(half_measure)
        note = project.profile(STEPS)["notes"][0]
        assert note.startswith("`step` still has the code from before stale.py was edited")
    project.run(re.search(r"Run `(.*?)`", note)[1])
    assert project.profile(STEPS)["leak"] is False


def test_a_module_that_another_has_imported_from_needs_a_restart(project):
    files = {"inner.py": STEP, "outer.py": "from inner import step\n"}
    fix, _ = fix_after(project, files, "from outer import step", STEPS)
    assert fix["afterwards"].startswith("Restart the kernel")
    assert "`outer`" in fix["afterwards"]


def test_a_file_that_was_edited_and_reloaded_is_quoted_as_it_is_now(project):
    fix_after(project, {"moved.py": STEP}, "import moved; step = moved.step", STEPS)
    fix, _ = fix_after(project, {"moved.py": f"# new\n{STEP}"}, "step = importlib.reload(moved).step", STEPS)
    assert (fix["line"], fix["old"]) == (5, "    kept.append(model(x).sum())")


@pytest.mark.long
@pytest.mark.parametrize("above", ["", "\n  \n", "%%time\n"])
def test_lines_count_as_in_the_editor(project, above):
    cell = f"{above}%%memlens -o report\nlog = []\nfor i in range(40):\n    log.append(model(x).sum())"
    project.client.execute_interactive(cell, output_hook=lambda _: None)  # Kernel.run would strip the blank lines
    report = project.report("report")
    finding, lines = report["findings"][0], cell.split("\n")
    assert finding["fix"]["line"] == finding["location"]["line"] == report["loop"]["line"] + 1 == len(lines)
    assert all(lines[row["line"] - 1] == row["source"] for row in report["lines"])
    assert {source["file"]: source["text"] for source in report["sources"]}[report["title"]] == cell
