"""`%memlens auto` is silent until it matters, and guards and journals every cell."""

import pytest
from support.cells import LEAK, MB, holder, storing_line
from support.kernel import Kernel, KernelDied, profiled

pytestmark = pytest.mark.linux_probes

APPEND = "kept.append(np.ones(2_000_000))"
RUNAWAY = f"kept = []\nfor i in range(100):\n    {APPEND}\n    time.sleep(0.03)"
# The machine, as the guard reads it, has only this much left.
SMALL_MACHINE = """
    import psutil
    from jupyter_memlens._platform.probes.limits import Limit, LimitProbe
    used = lambda process=psutil.Process(): process.memory_info().rss
    total = used() + 700_000_000
    LimitProbe.read = lambda self, used=used, total=total: Limit("the machine", total, total - used(), True)
"""


@pytest.fixture
def watched(kernel):
    kernel.run("%memlens auto on")
    kernel.run("kept = []")
    yield kernel
    kernel.run("%memlens auto off")


def said(kernel, code, times=1):
    return [kernel.run(code).text.strip() for _ in range(times)]


def cells(kernel):
    return kernel.report("jupyter_memlens.cells()")


def test_small_cells_get_no_output_and_keep_their_values(watched):
    assert said(watched, "small = np.ones(1_000_000)") == [""]
    assert said(watched, "6 * 7") == ["42"]
    assert watched.value("_") == 42


def test_cell_that_keeps_a_lot_gets_one_line_and_rebinding_is_no_pile(watched):
    first, *later = said(watched, "data = np.ones(25_000_000)", times=4)
    assert first == "memlens: this cell kept 200 MB, in `data`."
    assert later == ["", "", ""]
    report = cells(watched)
    assert (report["kind"], report["leak"], report["findings"]) == ("cells", False, [])
    assert (report["cells"][0]["runs"], report["cells"][0]["kept_bytes"]) == (4, pytest.approx(200 * MB, rel=0.02))


def test_rebinding_that_leaves_cycles_is_no_pile(watched):
    assert said(watched, "ring = [np.ones(4_000_000)]\nring.append(ring)", times=5) == [""] * 5


def test_running_again_piles_up_and_is_a_leak(watched):
    *early, last = said(watched, APPEND, times=3)
    assert early == ["", ""]
    assert "keeps another 16 MB in `kept[*]`" in last
    report = cells(watched)
    assert (report["leak"], report["cause"], holder(report), storing_line(report)) == (
        True,
        "objects",
        "kept[*]",
        APPEND,
    )
    assert "LEAK" in watched.run("%memlens cells").text


def test_a_pile_is_found_although_other_cells_grow_between_its_runs(watched):
    for run in range(3):
        last = said(watched, APPEND)[-1]
        for other in range(4):
            watched.run(f"other_{run}_{other} = np.ones(400_000)")
    assert "keeps another 16 MB in `kept[*]`" in last


def test_a_holder_that_another_cell_empties_is_no_pile(watched):
    for _ in range(4):
        assert said(watched, APPEND) == [""]
        watched.run("kept.clear()")


def test_arrow_memory_piles_up_too_and_each_cell_has_a_balance(fresh_kernel):
    pytest.importorskip("pyarrow")
    fresh_kernel.run("import pyarrow as pa\nkept = [pa.repeat(1, 10)]\n%memlens auto on")
    assert "keeps another 16 MB in `kept[*]`" in said(fresh_kernel, "kept.append(pa.repeat(1, 2_000_000))", 3)[-1]
    (balance,) = cells(fresh_kernel)["cells"][0]["balance"]
    parts = {part["name"]: part["kept_bytes"] for part in balance["parts"]}
    assert (parts["kept"], sum(parts.values())) == (pytest.approx(48 * MB, rel=0.05), balance["grown_bytes"])


def test_shown_values_pile_up_in_out(watched):
    assert "`Out[*]`" in said(watched, "np.ones(2_000_000)", times=3)[-1]


def test_pile_with_no_holder_is_told_but_not_called_a_leak(watched):
    watched.run("import colorsys\ncolorsys.kept = []")
    last = said(watched, "colorsys." + APPEND, times=3)[-1]
    report = cells(watched)
    watched.run("del colorsys.kept")
    assert "that no variable holds" in last
    assert report["leak"] is None


def test_profiled_cell_and_record_work_as_without_it(watched):
    assert holder(watched.profile(LEAK)) == "kept[*]"
    watched.run("""
        grown = np.ones(10_000_000)
        for i in range(60):
            time.sleep(0.01)
        with jupyter_memlens.record(quiet=True) as run:
            for i in range(40):
                kept.append(np.ones(250_000))
    """)
    assert holder(watched.report("run.report")) == "kept[*]"
    assert "memlens: this" not in watched.run(profiled("big = np.ones(25_000_000)")).text


def test_off_leaves_no_thread_or_journal_and_cells_stay_readable(fresh_kernel, tmp_path):
    assert "auto on" in fresh_kernel.attempt("%memlens cells").reply["evalue"]
    assert "startup" in fresh_kernel.run("%memlens auto on").text
    fresh_kernel.run(f"kept = []\nfor i in range(8):\n    {APPEND}\n    time.sleep(0.1)")
    fresh_kernel.run("%memlens auto off")
    assert said(fresh_kernel, "data = np.ones(25_000_000)") == [""]
    assert fresh_kernel.value("[t.name for t in __import__('threading').enumerate() if 'memlens' in t.name]") == []
    assert fresh_kernel.value("(lambda os: os.listdir(os.environ['MEMLENS_JOURNAL_DIR']))(__import__('os'))") == []
    assert fresh_kernel.value("sys.gettrace() is None")
    assert len(cells(fresh_kernel)["cells"]) == 1


@pytest.mark.parametrize("code_name", ["<module>", "<cell line: 2>"], ids=["usual", "as IPython 7.34 names it"])
def test_guard_stops_a_runaway_cell_with_its_holder_and_warns_near_the_limit(fresh_kernel, code_name):
    fresh_kernel.run(SMALL_MACHINE)
    fresh_kernel.run(f"""
        def run_code(code, *arguments, real=get_ipython().run_code, **options):
            return real(code.replace(co_name={code_name!r}), *arguments, **options)

        get_ipython().run_code = run_code
    """)
    fresh_kernel.run("%memlens auto on")
    outcome = fresh_kernel.attempt(RUNAWAY)
    assert outcome.error == "MemoryLimitExceeded"
    assert "LEAK" in outcome.text
    report = fresh_kernel.report("jupyter_memlens.last()")
    assert (report["status"], holder(report)) == ("limit", "kept[*]")
    fresh_kernel.run("del kept[:2]")
    assert "is left on this machine" in fresh_kernel.run("more = np.ones(2_000_000)").text


@pytest.mark.parametrize("how", ["in a leak", "at once"])
def test_last_explains_a_kernel_that_died_in_any_cell(start_kernel, tmp_path, how):
    place = {"env": {"MEMLENS_JOURNAL_DIR": str(tmp_path / "journals")}, "folder": tmp_path / "project"}
    dying = "psutil.Process().kill()"
    with Kernel(**place) as kernel:
        kernel.run("%load_ext jupyter_memlens\n%memlens auto on\nimport time, psutil, numpy as np")
        with pytest.raises(KernelDied):
            kernel.run(dying if how == "at once" else RUNAWAY.replace("2_000_000", "400_000") + "\n" + dying)
    after = start_kernel(**place)
    after.run("%memlens auto on")
    report = after.report("__import__('jupyter_memlens').last()")
    assert (report["status"], report["title"]) == ("killed", "In[2]")
    assert (report["leak"], holder(report)) == ((None, "") if how == "at once" else (True, "kept[*]"))


def test_startup_file_turns_it_on_for_every_kernel(tmp_path):
    startup = tmp_path / "profile_default" / "startup"
    startup.mkdir(parents=True)
    (startup / "memlens.ipy").write_text("%load_ext jupyter_memlens\n%memlens auto on\n")
    with Kernel(env={"IPYTHONDIR": str(tmp_path)}) as kernel:
        assert said(kernel, "data = bytearray(b'x' * 200_000_000)") == ["memlens: this cell kept 200 MB, in `data`."]
