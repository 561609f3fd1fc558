"""The diagnosis of runs that are given as data: devices, and machines that this one is not."""

from dataclasses import replace

import pytest

from jupyter_memlens._diagnose.verdict import diagnose
from jupyter_memlens._recording.holdings import Holding, Progress
from jupyter_memlens._recording.paths import Step
from jupyter_memlens._recording.readings import THROTTLE, DeviceReading, Headroom, Reading, Row, WorkerGrowth
from jupyter_memlens._recording.run import Cleanup, Evidence, Peak
from jupyter_memlens._recording.steps import Refusal, Shortage

MB = 10**6
GPU = "cuda:0"
OF_HOST = ("private", "peak", "live", "occupied", "claimed", "heap")
AT_REST = Reading(**dict.fromkeys(OF_HOST, 500 * MB))


def run(levels, steps=50, **known):
    rows = [Row(x, x / 10, AT_REST._replace(**levels(x))) for x in range(steps + 1)]
    headrooms = [Headroom("the machine", "cpu", 8000 * MB), Headroom(GPU, GPU, 1000 * MB)]
    evidence = Evidence("finished", "iteration", rows, steps / 10, iterations=steps, steps=steps, headrooms=headrooms)
    known = {"cleanup": Cleanup(), "has_searched": True, "machine_bytes": 16_000 * MB} | known
    return diagnose(replace(evidence, **known))


def on_gpu(allocated, reserved):
    return {"devices": {GPU: DeviceReading(allocated * MB, reserved * MB, allocated * MB)}}


def kept_on_gpu(*, is_graph):
    holding = Holding((Step("global", "outputs"),), "outputs[*]", is_graph, 500 * MB, 480 * MB, 50, 48, "list")
    return replace(holding, device=GPU, progress=Progress(rate=10 * MB, pace=1, seen_at=50))


@pytest.mark.parametrize("cause", ["graph", "objects"])
def test_a_leak_on_a_device_is_forecast_against_that_device(cause):
    holdings = [kept_on_gpu(is_graph=cause == "graph")]
    report = run(lambda x: on_gpu(10 * x, 12 * x), holdings=holdings, total=400, total_steps=400)
    top = report.findings[0]
    assert (report.leak, report.cause, top.device, top.holder) == (True, cause, GPU, "outputs[*]")
    assert (report.forecast.limit, report.forecast.iterations_left, report.forecast.finishes_first) == (GPU, 100, False)
    assert report.forecast.seconds_left == pytest.approx(10)
    assert report.timeline.series[f"{GPU} reserved"][-1] == 600 * MB
    assert report.timeline.trend[-1] == [50, 500 * MB]


def test_a_loop_that_ends_before_the_limit_is_told_so():
    report = run(lambda x: on_gpu(10 * x, 10 * x), holdings=[kept_on_gpu(is_graph=False)], total=60, total_steps=60)
    assert report.forecast.finishes_first
    assert "after the loop has finished" in report.forecast.summary


@pytest.mark.parametrize(("split", "advice"), [(0, "would hand about 500 MB back"), (450, "would not help")])
def test_reserved_memory_that_rises_alone_is_the_allocator(split, advice):
    report = run(lambda x: on_gpu(100, 100 + 10 * x), inactive={GPU: split * MB})
    assert (report.leak, report.cause, report.findings[0].device) == (False, "allocator", GPU)
    assert f"torch.cuda.empty_cache() {advice}" in report.findings[0].advice


def test_reserved_memory_that_follows_large_inputs_is_input_size():
    boxes = [400 if step in (9, 30) else 5 + step % 4 for step in range(50)]
    peaks = [Peak(step, n * MB, True, GPU, {"len(boxes)": n}, frozenset(), None, ()) for step, n in enumerate(boxes)]
    report = run(lambda x: on_gpu(100, 120 if x < 10 else 900), peaks=peaks)
    top = report.findings[0]
    assert (report.leak, report.cause, top.device, top.quantity) == (False, "input-size", GPU, "len(boxes)")
    assert [outlier.iteration for outlier in top.outliers] == [9, 30]


def test_a_flat_device_is_no_finding():
    assert run(lambda x: on_gpu(100, 200)).cause == "none"


@pytest.mark.parametrize(("each", "total", "warns"), [(10, 50, False), (200, 50, True), (10, 5000, True)])
def test_mapped_pages_near_the_machines_memory_get_a_warning(each, total, warns):
    report = run(lambda x: {"file_backed": each * x * MB}, mapped={"/db/data.mdb": each * 50 * MB}, total_steps=total)
    assert (report.leak, report.cause) == (False, "file-backed")
    assert "db/data.mdb" in report.summary.replace("\\", "/")
    assert ("close to the machine's 16 GB" in report.summary) is warns


def test_a_mapped_file_on_a_tmpfs_is_not_a_native_leak():
    levels = lambda x: {"shared": 4 * x * MB, "live": (500 + 4 * x) * MB, "occupied": (500 + 4 * x) * MB}  # noqa: E731
    report = run(levels, mapped={"/dev/shm/data.bin": 200 * MB})
    assert (report.leak, report.cause) == (False, "file-backed")


@pytest.mark.parametrize(("early_pace", "leak"), [(1.5, True), (0.05, False)])
def test_long_gap_between_worker_readings_is_growth_only_if_it_keeps_the_early_pace(early_pace, leak):
    def workers(x):
        return {"workers": round((30 + early_pace * min(x, 8) if x < 100 else 170) * MB)}

    assert run(workers, steps=100, workers=[WorkerGrowth(1, "worker", 140 * MB, 0)]).leak is leak


def test_workers_that_read_the_same_again_have_levelled_off():
    def workers(x):
        return {"workers": 11 * min(x, 3) * MB if x < 100 else 0, "workers_read_at": x // 10}

    assert run(workers, steps=100, workers=[WorkerGrowth(1, "worker", 33 * MB, 0)]).leak is False


@pytest.mark.parametrize(("added_pace", "leak"), [(0, False), (0.3, True)])
def test_warm_up_of_workers_is_not_added_to_a_slight_rise(added_pace, leak):
    healthy = {0: 7, 1: 17.4, 2: 18, 6: 29.7, 20: 30.9, 36: 31.9, 50: 33, 68: 36.3, 91: 37.8}

    def workers(x):
        at = max(at for at in healthy if at <= x)
        return {"workers": round((healthy[at] + added_pace * at) * MB) if x < 100 else 0}

    assert run(workers, steps=100, workers=[WorkerGrowth(1, "worker", 31 * MB, 0)]).leak is leak


def test_the_trend_of_workers_ends_with_them():
    def workers(x):
        return {"workers": 10 * x * MB if x < 100 else 0}

    report = run(workers, steps=100, workers=[WorkerGrowth(1, "worker", 990 * MB, 0)])
    assert report.timeline.trend[-1] == [99, 990 * MB]


def beside_free_heap(touched, claimed=0):
    """Memory rises by `touched` MB, with malloc's tally unchanged and 200 MB of it free."""
    return {"private": (500 + touched) * MB, "occupied": (300 + touched) * MB, "claimed": (900 + claimed) * MB}


@pytest.mark.parametrize(
    ("levels", "leak"),
    [
        (lambda x: beside_free_heap(2 * x), None),
        (lambda x: beside_free_heap(2 * x, claimed=128 * (x > 20)), None),
        (lambda x: beside_free_heap(2 * x, claimed=2 * x), True),
        (lambda x: beside_free_heap(10 * x), True),
    ],
    ids=["may be trimmed pages", "threads start meanwhile", "takes new address space", "more than malloc has free"],
)
def test_a_running_loop_is_called_a_native_leak_only_where_trimmed_pages_cannot_explain_it(levels, leak):
    assert run(levels, status="running", cleanup=None).leak is leak


@pytest.mark.parametrize("is_unmapped", [True, False])
def test_a_fall_beside_a_collection_is_garbage_only_if_memory_was_freed(is_unmapped):
    report = run(lambda x: beside_free_heap(3 * (x % 17), 3 * (x % 17) * is_unmapped) | {"collected": x // 17})
    assert (report.leak, report.cause == "cycles") == (False, is_unmapped)


@pytest.mark.parametrize("at", [10, 25, 48])
def test_trimmed_pages_that_leave_the_heap_are_no_growth(at):
    def levels(x):
        return beside_free_heap(x / 2) | {"occupied": (300 + x / 2 + 170 * (x >= at)) * MB}

    assert run(levels, cleanup=Cleanup(trimmed=25 * MB)).leak is False


def test_a_cgroup_that_throttles_is_forecast_against():
    holding = replace(kept_on_gpu(is_graph=False), device="cpu")
    headrooms = [Headroom("the machine", "cpu", 410_000 * MB), Headroom(THROTTLE, "cpu", 100 * MB)]
    report = run(lambda x: dict.fromkeys(OF_HOST, (500 + 10 * x) * MB), holdings=[holding], headrooms=headrooms)
    assert (report.forecast.limit, report.forecast.iterations_left) == (THROTTLE, 10)
    assert "throttle" in report.forecast.summary


def test_a_fragmented_cache_is_blamed_where_it_has_the_room():
    refusal = Refusal(GPU, 100 * MB, 1000 * MB, free=0, allocated=700 * MB, cached=300 * MB)
    shortage = Shortage(refusal, 700 * MB, 300 * MB, 1000 * MB, step=700 * MB, variables=[], phase="forward")
    report = run(lambda x: on_gpu(700, 1000), status="out-of-memory", shortage=shortage)
    assert report.summary.startswith("cuda:0 ran out of memory in the forward pass: 100 MB was asked for")
    assert "expandable_segments" in report.findings[0].advice
    assert report.forecast.limit == GPU


@pytest.mark.parametrize(("root", "leak"), [("sys.last_value", False), ("state", True)])
def test_the_graph_of_an_interrupted_step_is_no_pile(root, leak):
    holding = Holding((Step("global", root),), root, True, 500_000, 500_000, 1, 1, "Tensor", new_nodes=40)
    holding = replace(holding, spans_passes=True, progress=Progress(rate=10_000, pace=1, seen_at=50))
    assert run(lambda x: {}, status="interrupted", holdings=[holding]).leak is leak
