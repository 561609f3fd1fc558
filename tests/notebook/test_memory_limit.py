"""`--limit` stops a cell in time, and running out of memory is explained."""

import pytest
from support.cells import GRAPH_LEAK, LEAK, MB, holder, storing_line
from support.kernel import REPORT, profiled

HELD = "(lambda memory: memory.rss - getattr(memory, 'shared', 0))(__import__('psutil').Process().memory_info())"
GROW = "kept.append(np.ones(500_000))"  # 300 of these are twice the limit, and all that a broken guard can cost
RUNAWAYS = {
    "for": f"for i in range(300):\n    {GROW}",
    "while": f"while len(kept) < 300:\n    {GROW}",
    "except Exception": f"for i in range(300):\n    try:\n        {GROW}\n    except Exception:\n        pass",
    "called function": f"def fit():\n    for i in range(300):\n        {GROW}\nfit()",
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_leak_is_stopped_below_the_limit_with_its_diagnosis(fresh_kernel, name):
    outcome = fresh_kernel.attempt(profiled("kept = []\n" + RUNAWAYS[name], "--limit 600MB"))
    report = fresh_kernel.report()
    assert outcome.error == "MemoryLimitExceeded"
    assert "600 MB" in outcome.reply["evalue"]
    assert (report["status"], report["leak"]) == ("limit", True)
    assert "kept" in holder(report)
    assert storing_line(report) == GROW
    assert 300 * MB < fresh_kernel.value("sum(array.nbytes for array in kept)") < fresh_kernel.value(HELD) <= 600 * MB


def test_the_stop_is_told_once_with_one_figure_and_no_forecast(fresh_kernel):
    outcome = fresh_kernel.attempt(profiled("kept = []\n" + RUNAWAYS["called function"], "--limit 300MB"))
    [error] = outcome.contents("error")
    message = "stopped at your --limit of 300 MB. Raise --limit to let it run on."
    assert error["traceback"] == [f"MemoryLimitExceeded: {message}"]
    for shown in (outcome.displays[-1]["text/plain"], outcome.displays[-1]["text/html"]):
        assert not [words for words in ("--limit", " left ", "At this rate") if words in shown]
    assert fresh_kernel.value(f"str({REPORT})").count(message[1:]) == 1


def test_a_finally_block_may_take_its_time_and_a_copy_of_the_data(fresh_kernel):
    cell = f"""
        kept, saved = [], False
        try:
            for i in range(300):
                {GROW}
        finally:
            copy = [array.copy() for array in kept[::2]]
            for _ in range(60):
                time.sleep(0.1)
            saved = True
    """
    assert fresh_kernel.attempt(profiled(cell, "--limit 400MB")).error == "MemoryLimitExceeded"
    assert fresh_kernel.value("saved")


def test_a_loop_that_swallows_the_stop_is_stopped_again(fresh_kernel):
    cell = f"kept = []\ntry:\n    while True:\n        {GROW}\nexcept BaseException:\n    pass\n" + RUNAWAYS["while"]
    assert fresh_kernel.attempt(profiled(cell, "--limit 300MB")).error == "MemoryLimitExceeded"
    assert fresh_kernel.value("len(kept)") < 200


def test_limit_is_not_an_ordinary_exception(kernel):
    assert kernel.value("issubclass(jupyter_memlens.MemoryLimitExceeded, BaseException)")
    assert not kernel.value("issubclass(jupyter_memlens.MemoryLimitExceeded, Exception)")


def test_limit_ends_with_its_cell(fresh_kernel):
    assert fresh_kernel.attempt(profiled("kept = []\n" + RUNAWAYS["for"], "--limit 300MB")).error
    fresh_kernel.run(f"for i in range(40):\n    {GROW}\n    time.sleep(0.02)")
    assert fresh_kernel.value(HELD) > 300 * MB


@pytest.mark.linux_probes
def test_workers_count_towards_the_limit(fresh_kernel):
    fresh_kernel.run("""
        import multiprocessing
        kept = []

        def grow():
            kept.append(np.ones(500_000))
            time.sleep(0.02)

        pool = multiprocessing.get_context("fork").Pool(1)
    """)
    outcome = fresh_kernel.attempt(profiled("for i in range(300):\n    pool.apply(grow)", "--limit 600MB"))
    assert outcome.error == "MemoryLimitExceeded"
    assert fresh_kernel.value(f"{REPORT}.cause") == "workers"


@pytest.mark.linux_probes
def test_mapped_file_larger_than_the_limit_is_not_stopped(fresh_kernel):
    fresh_kernel.run("""
        with open("large.bin", "wb") as file:
            file.truncate(800_000_000)
        rows = np.memmap("large.bin", mode="r").reshape(200, -1)
    """)
    report = fresh_kernel.profile("for row in rows:\n    row[::4096].sum()\n    time.sleep(0.005)", "--limit 600MB")
    assert (report["status"], report["iterations"], report["cause"]) == ("finished", 200, "file-backed")


def test_memory_error_is_explained(kernel):
    outcome = kernel.attempt(profiled(LEAK + "np.empty(2**60, np.uint8)"))
    report = kernel.report()
    assert outcome.error.endswith("MemoryError")
    assert (report["status"], report["leak"]) == ("out-of-memory", True)
    assert "kept" in holder(report)


@pytest.mark.parametrize(
    "failure", ["torch.empty(2**60, dtype=torch.uint8)", "raise torch.cuda.OutOfMemoryError('CUDA out of memory.')"]
)
def test_torch_running_out_of_memory_is_explained(torch_kernel, failure):
    assert torch_kernel.attempt(profiled(GRAPH_LEAK + failure)).error
    report = torch_kernel.report()
    assert (report["status"], report["cause"]) == ("out-of-memory", "graph")


SMALL_CGROUP = """
    import psutil
    from jupyter_memlens._platform.probes.limits import Limit, LimitProbe

    def held():
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    total = held() + 300_000_000
    LimitProbe.read = lambda _: Limit("the cgroup", total, total - held(), kills=True)
    kept = []
"""
PAST_THE_CGROUP = "for i in range(200):\n    kept.append(np.ones(250_000))"


@pytest.mark.linux_probes
def test_real_limit_is_guarded_by_default(fresh_kernel):
    fresh_kernel.run(SMALL_CGROUP)
    outcome = fresh_kernel.attempt(profiled(PAST_THE_CGROUP))
    assert outcome.error == "MemoryLimitExceeded"
    assert "--limit off" in outcome.reply["evalue"]
    assert 0 < fresh_kernel.value("total - held()") < 100_000_000
    assert holder(fresh_kernel.report()) == "kept[*]"


@pytest.mark.linux_probes
def test_limit_off_runs_past_the_real_limit(fresh_kernel):
    fresh_kernel.run(SMALL_CGROUP)
    assert fresh_kernel.profile(PAST_THE_CGROUP, "--limit off")["iterations"] == 200


@pytest.mark.parametrize("cell", ["fill([0] * 10)", "for i in range(5):\n    kept.append(np.ones(12_500_000))"])
def test_a_loop_that_has_ended_is_not_stopped_for_an_iteration_that_will_not_come(fresh_kernel, cell):
    fresh_kernel.run("""
        kept = []
        def fill(data):
            for i in range(0, len(data), 2):
                kept.append(np.ones(12_500_000))
    """)
    used = fresh_kernel.profile("pass")["timeline"]["series"]["private"][-1]
    assert fresh_kernel.profile(cell, f"--limit {used // MB + 590}MB")["status"] == "finished"
