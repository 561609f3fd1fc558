"""However the extension is loaded, stacked or interrupted, it leaves no thread, hook or file handle behind."""

from contextlib import suppress

import pytest
from support.cells import HEALTHY, LEAK, holder
from support.kernel import REPORT, Kernel, NoReply, profiled

PROBES = """
    import builtins, gc, signal, sys, threading, time, traceback
    import numpy as np, psutil

    def process_state():
        monitoring = getattr(sys, "monitoring", None)
        return {
            "threads": sum(
                "jupyter_memlens" in entry.filename
                for frame in sys._current_frames().values()
                for entry in traceback.extract_stack(frame)
            ),
            "tracers": repr([sys.gettrace(), sys.getprofile(), threading.gettrace(), threading.getprofile()]),
            "monitoring": [monitoring.get_tool(i) for i in range(6)] if monitoring else [],
            "collector": [len(gc.callbacks), gc.isenabled(), gc.get_threshold()],
            "signals": [repr(signal.getsignal(number)) for number in signal.Signals],
            "switch interval": sys.getswitchinterval(),
            "builtins": [name for name in vars(builtins) if "memlens" in name.lower()],
            "files": sorted(file.path for file in psutil.Process().open_files() if "history" not in file.path),
            "children": len(psutil.Process().children()),
        }

    def shell_state():
        shell = get_ipython()
        hooks = [*shell.input_transformers_cleanup, *shell.input_transformers_post, *shell.ast_transformers]
        hooks += [callback for callbacks in shell.events.callbacks.values() for callback in callbacks]
        magics = [kind for kind, table in shell.magics_manager.magics.items() if "memlens" in table]
        return {"hooks": len(hooks), "magics": magics}
"""
STATE = "[process_state(), shell_state()]"


@pytest.fixture
def unloaded():
    with Kernel() as kernel:
        kernel.run(PROBES)
        yield kernel


@pytest.fixture
def loaded(kernel):
    kernel.run(PROBES)
    return kernel


def test_loading_imports_neither_torch_nor_bokeh_models(unloaded):
    unloaded.run("%load_ext jupyter_memlens")
    assert unloaded.value("[name for name in ('torch', 'bokeh.models') if name in sys.modules]") == []


def test_unloading_restores_everything(unloaded):
    before = unloaded.value(STATE)
    unloaded.run("%load_ext jupyter_memlens")
    unloaded.profile(LEAK)
    unloaded.run("%unload_ext jupyter_memlens")
    assert unloaded.value(STATE) == before
    assert unloaded.attempt(profiled(HEALTHY)).error == "UsageError"


@pytest.mark.parametrize(
    "again",
    [
        "%load_ext jupyter_memlens",
        "%reload_ext jupyter_memlens",
        "%unload_ext jupyter_memlens\n%load_ext jupyter_memlens",
        "jupyter_memlens.load_ipython_extension(get_ipython())",
    ],
)
def test_loading_again_adds_nothing(loaded, again):
    before = loaded.value(STATE)
    loaded.run(again)
    assert len(loaded.run(profiled(HEALTHY)).contents("display_data")) == 1
    assert loaded.report()["iterations"] == 40
    assert loaded.value(STATE) == before


ENDINGS = {
    "healthy": profiled(HEALTHY),
    "leak": profiled(LEAK),
    "error": profiled(LEAK + "    assert i < 20"),
    "exit": profiled(LEAK + "raise SystemExit"),
    "syntax error": profiled("for i in"),
    "refused": profiled(HEALTHY, "--loop 99"),
    "reloaded in mid-cell": profiled(HEALTHY + "%reload_ext jupyter_memlens"),
    "magic twice": "%%memlens\n" + profiled(HEALTHY),
    "scan": "%memlens scan",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_cell_leaves_nothing_behind(loaded, ending):
    before = loaded.value(STATE)
    loaded.attempt(ENDINGS[ending])
    assert loaded.value(STATE) == before
    assert loaded.run(HEALTHY).displays == []


STACKS = {
    "under %%time": "%%time\n" + profiled(LEAK),
    "over %%time": profiled("%%time\n" + LEAK),
    "under %%capture": "%%capture\n" + profiled(LEAK),
    "over %%capture": profiled("%%capture\n" + LEAK),
    "run_cell_magic": f"get_ipython().run_cell_magic('memlens', '-o {REPORT}', {LEAK!r})",
}


@pytest.mark.parametrize("stack", STACKS)
def test_stacked_magics(loaded, stack):
    before = loaded.value(STATE)
    loaded.run(STACKS[stack])
    report = loaded.report()
    assert (report["iterations"], loaded.value("len(kept)")) == (40, 40)
    assert "kept" in holder(report)
    assert loaded.value(STATE) == before


def test_interrupt_at_any_moment(unloaded):
    unloaded.run("%load_ext jupyter_memlens")
    unloaded.run("ballast = [[i] for i in range(300_000)]")  # makes the scans long enough to be hit
    before = unloaded.value(STATE)
    cell = profiled("print('started', flush=True)\n" + LEAK + "    time.sleep(0.005)")
    seconds = unloaded.run(cell).seconds
    for twelfth in range(12):
        with suppress(NoReply):
            unloaded.interrupt_on("started", cell, delay=seconds * twelfth / 12)
        with suppress(NoReply):
            unloaded.attempt("time.sleep(0.05)")  # absorbs a signal that came too late for its cell
        for now, then in zip(unloaded.value(STATE), before, strict=True):
            assert now == then
    assert "kept" in holder(unloaded.profile(LEAK))


RECORDED = "import jupyter_memlens\nwith jupyter_memlens.record():\n    pass"


@pytest.mark.parametrize("cell", [profiled(HEALTHY), RECORDED], ids=["magic", "record"])
@pytest.mark.parametrize("part", ["_record.recorder.Guard", "_record.recorder.CalledLoops"])
def test_interrupt_while_a_run_is_set_up(unloaded, cell, part):
    unloaded.run("%load_ext jupyter_memlens")
    before = unloaded.value(STATE)
    unloaded.run(f"""
        from unittest import mock

        def interrupted(*arguments, real=__import__("jupyter_memlens").{part}):
            signal.raise_signal(signal.SIGINT)
            return real(*arguments)

        mock.patch("jupyter_memlens.{part}", interrupted).start();
    """)
    assert unloaded.attempt(cell).error == "KeyboardInterrupt"
    assert unloaded.run("pass").reply["execution_count"] == unloaded.value("len(In) - 2")
    unloaded.run("mock.patch.stopall()")
    assert unloaded.value(STATE) == before
    assert unloaded.profile(HEALTHY)["iterations"] == 40


def test_interrupted_diagnosis_gives_a_report_and_still_stops_the_code_after_the_block(fresh_kernel):
    outcome = fresh_kernel.attempt("""
        from unittest import mock

        with mock.patch("jupyter_memlens._record.gathering.Gatherer.conclude", side_effect=KeyboardInterrupt):
            with jupyter_memlens.record() as run:
                for i in range(20):
                    pass
    """)
    assert outcome.error == "KeyboardInterrupt"
    report = fresh_kernel.report("run.report")
    assert report["iterations"] == 20
    assert "interrupted" in report["notes"][0]


def test_run_whose_ending_was_missed_is_finished_by_the_next_cell(unloaded):
    unloaded.run("%load_ext jupyter_memlens")
    before = unloaded.value(STATE)
    unloaded.run(profiled(HEALTHY + "get_ipython().events.trigger('pre_execute')"))  # hides its end
    assert unloaded.value(STATE) == before
    assert unloaded.report()["iterations"] == 40


def test_tracer_that_is_already_installed_is_left_alone(fresh_kernel):
    fresh_kernel.run("""
        calls = []

        def tracer(frame, event, argument):
            if frame.f_code.co_name == "step":
                calls.append(event)

        def step():
            return np.ones(250_000)

        sys.settrace(tracer)
    """)
    report = fresh_kernel.profile("kept = []\nfor i in range(40):\n    kept.append(step())")
    assert fresh_kernel.value("[sys.gettrace() is tracer, len(calls)]") == [True, 40]
    assert (report["iterations"], report["leak"]) == (40, True)
    assert "kept" in holder(report)
    needs_the_tracers_place = not fresh_kernel.value("hasattr(sys, 'monitoring')")
    assert any("trac" in note for note in report["notes"]) is needs_the_tracers_place


def test_coverage_still_sees_every_line(start_kernel):
    pytest.importorskip("coverage")
    module = "def step(kept, i):\n    kept.append(b'x' * (2_000_000 + i))\n    if i == 39:\n        return 'last'\n"
    kernel = start_kernel({"stepping.py": module})
    kernel.run("""
        import coverage, stepping
        measuring = coverage.Coverage(data_file=None, include=[stepping.__file__])
        measuring.start()
    """)
    report = kernel.profile("kept = []\nfor i in range(40):\n    stepping.step(kept, i)")
    kernel.run("measuring.stop()")
    assert kernel.value("sorted(measuring.get_data().lines(stepping.__file__))") == [2, 3, 4]
    assert "kept" in holder(report)
