"""The run of a killed kernel is shown by the next one, and only in its own notebook."""

import os

import pytest
from support.cells import LEAK, MB, holder
from support.kernel import Kernel, KernelDied, profiled

DOOMED = """
    import time, numpy as np, psutil
    kept = []
    for i in range(10_000):
        kept.append(np.ones(125_000))
        time.sleep(0.03)
        if i == 199:
            psutil.Process().kill()
"""
LAST = "__import__('jupyter_memlens').last()"


def environment(folder, notebook):
    named = {"JPY_SESSION_NAME": str(folder / notebook)} if notebook else {}
    return {"MEMLENS_JOURNAL_DIR": str(folder.parent / "journals")} | named


@pytest.fixture(scope="module", params=["train.ipynb", None], ids=["known notebook", "unknown notebook"])
def killed(request, tmp_path_factory):
    """The folder and the name of a notebook whose kernel was killed in mid-leak."""
    folder = tmp_path_factory.mktemp("killed") / "project"
    with Kernel(env=environment(folder, request.param), folder=folder) as kernel:
        kernel.run("%load_ext jupyter_memlens")
        with pytest.raises(KernelDied):
            kernel.run(profiled(DOOMED))
    return folder, request.param


def test_next_kernel_shows_the_curve_and_the_verdict(killed, start_kernel):
    folder, notebook = killed
    kernel = start_kernel(env=environment(folder, notebook), folder=folder)
    report = kernel.report(LAST)
    private = report["timeline"]["series"]["private"]
    assert (report["status"], report["leak"]) == ("killed", True)
    assert 100 <= report["iterations"] <= 200
    assert private[-1] - private[0] > 90 * MB
    assert "kept" in holder(report)
    assert "LEAK" in kernel.run("%memlens last").text


def test_another_notebook_does_not_see_the_run(killed, start_kernel):
    folder, notebook = killed
    folder, notebook = (folder, "other.ipynb") if notebook else (folder.with_name("elsewhere"), None)
    kernel = start_kernel(env=environment(folder, notebook), folder=folder)
    outcome = kernel.attempt("%memlens last")
    assert "kept" not in outcome.text
    assert "no " in (outcome.text + outcome.reply.get("evalue", "")).lower()


def test_reset_does_not_lose_the_name_that_vs_code_gave(start_kernel):
    kernel = start_kernel()
    kernel.run("__vsc_ipynb_file__ = '/project/a.ipynb'\n%reload_ext jupyter_memlens\n%reset -f")
    kernel.run("from jupyter_memlens._report.storage.owner import current_owner")
    assert kernel.value("current_owner().notebook").endswith("a.ipynb")


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_journal_is_readable_by_its_owner_only(killed):
    files = [path for path in (killed[0].parent / "journals").rglob("*") if path.is_file()]
    assert {path.stat().st_mode & 0o077 for path in files} == {0}


def test_journal_that_cannot_be_written_does_not_disturb_the_cell(start_kernel, tmp_path):
    (tmp_path / "a file").touch()  # unlike a read-only folder, this stops root too
    kernel = start_kernel(env={"MEMLENS_JOURNAL_DIR": str(tmp_path / "a file" / "journals")})
    outcome = kernel.run(profiled("import time, numpy as np\n" + LEAK + "    time.sleep(0.04)"))
    assert outcome.contents("stream") == []
    assert kernel.report(LAST)["leak"] is True
