"""Verdicts on patterns of growth, and reports of runs that end early."""

import pytest
from support.cells import HEALTHY, LEAK, MB, holder, storing_line, verdict
from support.kernel import REPORT, profiled


def test_leak_is_sized_and_located(kernel):
    count = kernel.run(profiled(LEAK)).reply["execution_count"]
    report = kernel.report()
    finding = report["findings"][0]
    assert (report["format"], report["status"], *verdict(report)) == (1, "finished", True, "objects")
    assert finding["holder"].startswith("kept")
    assert finding["kept_bytes"] == pytest.approx(80 * MB, rel=0.1)
    assert finding["bytes_per_iteration"] == pytest.approx(2 * MB, rel=0.1)
    assert (finding["location"]["file"], finding["location"]["line"]) == (f"In[{count}]", 4)
    assert finding["evidence"]
    assert finding["advice"]


def test_healthy_loop_is_no_leak(kernel):
    assert verdict(kernel.profile(HEALTHY)) == (False, "none")


def test_second_run_is_still_a_leak_although_it_frees_the_first(kernel):
    kernel.profile(LEAK)
    report = kernel.profile(LEAK)
    assert verdict(report) == (True, "objects")
    assert report["findings"][0]["kept_bytes"] == pytest.approx(80 * MB, rel=0.25)


def test_healthy_loop_is_not_blamed_for_an_earlier_leak(kernel):
    kernel.profile(LEAK)
    assert kernel.profile(HEALTHY)["leak"] is False


def test_too_short_a_run_says_what_is_needed(kernel):
    report = kernel.profile("kept = []\nfor i in range(3):\n    kept.append(np.ones(2_000_000))")
    assert (report["leak"], report["iterations"]) == (None, 3)
    assert "iterations" in report["summary"]


def test_thirty_fast_iterations_get_the_whole_diagnosis(kernel):
    report = kernel.profile("kept = {}\nfor i in range(30):\n    kept[i] = b'x' * (1_500_000 + i)")
    assert "kept" in holder(report)
    assert storing_line(report).startswith("kept[i] =")


GROWTH = {
    "accelerating": "kept.append(np.ones(i * i * 20))",
    "after a quiet start": "if i >= 50: kept.append(np.ones(200_000))",
    "every tenth step": "if i % 10 == 0: kept.append(np.ones(1_000_000))",
    "under noise": "kept.append(np.ones(100_000)); noise = np.ones(1_000_000 + i * 7919 % 10 * 100_000)",
    "under a sawtooth": "kept.append(np.ones(100_000)); spare = spare + [np.ones(200_000)] if i % 10 else []",
}
CALM = {
    "warm-up": "if i < 10: kept.append(np.ones(1_000_000))",
    "one step up": "if i == 60: kept.append(np.ones(8_000_000))",
    "sawtooth": "spare = spare + [np.ones(250_000)] if i % 22 else []",
    "sliding window": "kept.append(np.ones(250_000)); del kept[:-20]",
    "small results": "kept.append(np.ones(1000))",
}


def hundred_steps(body):
    return f"kept, spare = [], []\nfor i in range(100):\n    {body}"


@pytest.mark.parametrize("pattern", GROWTH)
def test_growth_is_a_leak(kernel, pattern):
    report = kernel.profile(hundred_steps(GROWTH[pattern]))
    assert verdict(report) == (True, "objects")
    assert "kept" in holder(report)


@pytest.mark.parametrize("pattern", CALM)
def test_lookalike_raises_no_alarm(kernel, pattern):
    assert kernel.profile(hundred_steps(CALM[pattern]))["leak"] is False


def test_view_that_pins_its_base_is_told_to_copy(kernel):
    finding = kernel.profile(hundred_steps("kept.append(np.ones(100_000)[:4])"))["findings"][0]
    assert finding["kept_bytes"] == pytest.approx(80 * MB, rel=0.1)
    assert "copy" in finding["advice"]


def test_array_stored_twice_is_counted_once(kernel):
    report = kernel.profile(hundred_steps("a = np.ones(100_000); kept.append((a, a[1:], a))"))
    assert report["findings"][0]["kept_bytes"] == pytest.approx(80 * MB, rel=0.1)


def test_store_in_an_earlier_cell_comes_with_its_calls(kernel):
    definition = "store = []\ndef remember(value):\n    alias = store\n    alias.append(value)"
    count = kernel.run(definition).reply["execution_count"]
    finding = kernel.profile("for i in range(40):\n    remember(np.ones(250_000))")["findings"][0]
    assert (finding["location"]["file"], finding["location"]["line"]) == (f"In[{count}]", 4)
    assert [call["line"] for call in finding["calls"]] == [3]


def test_small_objects_are_not_also_called_a_native_leak(fresh_kernel):
    report = fresh_kernel.profile("kept = []\nfor i in range(3_000_000):\n    kept.append(i + 0.5)")
    assert [finding["cause"] for finding in report["findings"] if finding["leak"]] == ["objects"]


def test_numbered_globals_are_one_holder(fresh_kernel):
    report = fresh_kernel.profile("for i in range(60):\n    globals()[f'array{i}'] = np.ones(125_000)")
    assert [finding["holder"] for finding in report["findings"] if finding["leak"]] == ["globals()[*]"]


def test_a_backlog_that_has_drained_is_no_part_of_the_pile_that_its_line_fills(kernel):
    kernel.run("kept, backlog = [], []")
    report = kernel.profile("""
        for i in range(60):
            kept.append(np.ones(125_000)); backlog.append(np.ones(125_000)) if i < 20 else backlog.clear()
    """)
    assert (verdict(report), holder(report)) == ((True, "objects"), "kept[*]")
    assert report["findings"][0]["kept_bytes"] == pytest.approx(60 * MB, rel=0.05)


def test_results_that_threads_have_made_ahead_do_not_level_off(fresh_kernel):
    fresh_kernel.run("from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(2)")
    report = fresh_kernel.profile("kept = list(pool.map(np.ones, [125_000] * 100))")
    assert (verdict(report), holder(report)) == ((True, "objects"), "kept[*]")


@pytest.mark.parametrize("at", [3, 6, 12])
def test_backlog_in_the_iterator_does_not_hide_the_result_that_it_drains_into(kernel, at):
    kernel.run(f"""
        def ahead(made):
            for i in range(100):
                made += map(np.ones, [125_000] * (100 - i) * (i == {at}))
                yield made.pop() if made else np.ones(125_000)
    """)
    report = kernel.profile("kept = list(ahead([]))")
    assert (verdict(report), holder(report)) == ((True, "objects"), "kept[*]")


def test_printed_text_that_ipython_keeps_is_named_and_released(fresh_kernel):
    if not fresh_kernel.value("hasattr(get_ipython().history_manager, 'outputs')"):
        pytest.skip("only IPython 9 keeps it")
    report = fresh_kernel.profile("for i in range(40):\n    print(str(i) * 500_000, flush=True)")
    assert "history_manager.outputs" in holder(report)
    fresh_kernel.run("%memlens release")
    assert fresh_kernel.scan()["findings"] == []


def test_leak_that_begins_late_in_a_long_quick_loop(fresh_kernel):
    cell = "kept = []\nfor i in range(3000):\n    if i > 1700:\n        kept.append(np.ones(10_000))"
    report = fresh_kernel.profile(cell)
    assert (verdict(report), holder(report)) == ((True, "objects"), "kept[*]")


def test_one_step_at_the_very_end_is_not_called_flat(fresh_kernel):
    report = fresh_kernel.profile("for i in range(40):\n    if i == 39:\n        result = np.ones(10_000_000)")
    assert report["leak"] is False
    assert "flat" not in report["summary"]


def test_leak_comes_with_a_forecast(kernel):
    in_use = kernel.value("__import__('psutil').Process().memory_info().rss")
    forecast = kernel.profile(LEAK, f"--limit {in_use // MB + 900}MB")["forecast"]
    assert (forecast["limit"], forecast["finishes_first"]) == ("--limit", True)
    assert forecast["iterations_left"] == pytest.approx(forecast["headroom_bytes"] / (2 * MB), rel=0.25)


def test_error_still_yields_the_report(kernel):
    outcome = kernel.attempt(profiled(LEAK + "    if i == 34:\n        raise ValueError('bad batch')"))
    report = kernel.report()
    assert outcome.error == "ValueError"
    assert (report["status"], report["ending"], report["iterations"]) == ("error", "ValueError", 35)
    assert "kept" in holder(report)


def test_interrupt_still_yields_the_report(kernel):
    cell = LEAK + "    if i == 34:\n        print('waiting', flush=True)\n        time.sleep(60)"
    outcome = kernel.interrupt_on("waiting", profiled(cell), delay=0.3)
    report = kernel.report()
    assert outcome.error == "KeyboardInterrupt"
    assert (report["status"], report["iterations"], report["leak"]) == ("interrupted", 35, True)


def test_report_keeps_no_user_object_alive(kernel):
    assert kernel.profile(LEAK)["leak"] is True
    kernel.run("import weakref\nwatched = [weakref.ref(array) for array in kept]\ndel kept")
    assert kernel.value("sum(ref() is not None for ref in watched)") == 0
    assert kernel.value(f"{REPORT}.leak") is True


def test_diagnosis_does_not_import_torch(kernel):
    assert kernel.profile(LEAK)["leak"] is True
    assert kernel.scan()["tensors"] == []
    assert not kernel.value("'torch' in sys.modules")
