"""The diagnosis of runs that are given as data: devices, and machines that this one is not."""

from dataclasses import fields, replace

import pytest

from jupyter_memlens._diagnose.verdict import diagnose
from jupyter_memlens._recording.holdings import Holding, Progress
from jupyter_memlens._recording.paths import Step
from jupyter_memlens._recording.readings import (
    MALLOC,
    THROTTLE,
    DeviceReading,
    Headroom,
    Pool,
    Reading,
    Row,
    WorkerGrowth,
)
from jupyter_memlens._recording.run import Collection, LoopRecording, Peak, Recording, Trim
from jupyter_memlens._recording.steps import Refusal, Shortage
from jupyter_memlens._report.model import Location

MB = 10**6
GPU = "cuda:0"
OF_LOOP = {field.name for field in fields(LoopRecording)}


def on_host(private=500, allocated=500, free=0):
    return {
        "private": round(private * MB),
        "peak": round(private * MB),
        "pools": {MALLOC: Pool(allocated * MB, free * MB)},
    }


def run(levels, steps=50, at=None, **known):
    rows = [Row(x, x / 10, Reading(**on_host() | levels(x))) for x in at or range(steps + 1)]
    of_loop = {"has_searched": True, "location": Location("In[1]", 1, "for")}
    of_loop |= {name: known.pop(name) for name in OF_LOOP & known.keys()}
    loop = LoopRecording("iteration", rows, iterations=steps, steps=steps, **of_loop)
    headrooms = [Headroom("the machine", "cpu", 8000 * MB), Headroom(GPU, GPU, 1000 * MB)]
    recording = Recording(
        "finished", rows, loops=[loop], seconds=steps / 10, headrooms=headrooms, machine_bytes=16_000 * MB
    )
    return diagnose(replace(recording, **known))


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
    assert "The loop ends first" in report.forecast.summary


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
    report = run(lambda x: {"shared": 4 * x * MB}, mapped={"/dev/shm/data.bin": 200 * MB})
    assert (report.leak, report.cause) == (False, "file-backed")


def test_workers_that_read_the_same_again_have_levelled_off():
    def workers(x):
        return {"workers": 11 * min(x, 3) * MB if x < 100 else 0}

    assert run(workers, steps=100, workers=[WorkerGrowth(1, "worker", 33 * MB, 0)]).leak is False


@pytest.mark.parametrize(("added_pace", "leak"), [(0, False), (0.3, True)])
def test_warm_up_of_workers_is_not_added_to_a_slight_rise(added_pace, leak):
    healthy = {0: 7, 1: 17.4, 2: 18, 6: 29.7, 20: 30.9, 36: 31.9, 50: 33, 68: 36.3, 91: 37.8}

    def workers(x):
        return {"workers": round((healthy[x] + added_pace * x) * MB) if x < 100 else 0}

    assert run(workers, steps=100, at=[*healthy, 100], workers=[WorkerGrowth(1, "worker", 31 * MB, 0)]).leak is leak


def test_the_trend_of_workers_ends_with_them():
    def workers(x):
        return {"workers": 10 * x * MB if x < 100 else 0}

    report = run(workers, steps=100, workers=[WorkerGrowth(1, "worker", 990 * MB, 0)])
    assert report.timeline.trend[-1] == [99, 990 * MB]


@pytest.mark.parametrize(
    ("levels", "trim", "verdict"),
    [
        (lambda x: on_host(500 + 2 * x, free=2 * x), None, (False, "allocator")),
        (lambda x: on_host(700, 500 + 2 * x, free=200 - 2 * x), None, (True, "native")),
        (lambda x: on_host(500 + 2 * x), Trim(0), (True, "native")),
        (lambda x: on_host(500 + 2 * x) | {"pools": {}}, Trim(0), (None, "none")),
        (lambda x: with_arrow(on_host(500 + 2 * x)), None, (None, "none")),
        (lambda x: with_arrow(on_host(500 + 2 * x)), Trim(100 * MB, 100 * MB), (False, "allocator")),
        (lambda x: with_arrow(on_host(500 + 2 * x)), Trim(0), (True, "native")),
    ],
    ids=["free", "fills holes", "outside malloc", "no figures", "pool not asked", "pool gave it back", "pool did not"],
)
def test_growth_with_no_holder_is_a_native_leak_only_where_it_is_known_not_to_be_free(levels, trim, verdict):
    report = run(levels, trim=trim)
    assert (report.leak, report.cause) == verdict


def with_arrow(levels):
    return levels | {"pools": levels["pools"] | {"Arrow": Pool(0)}}


@pytest.mark.parametrize("freed", [48 * MB, 0])
def test_falls_beside_collections_are_garbage_only_if_our_own_collection_frees_the_last_climb(freed):
    def levels(x):
        return on_host(500 + 3 * (x % 17), 500 + 3 * (x % 17)) | {"collected": x // 17}

    report = run(levels, collection=Collection({"cpu": freed}))
    assert (report.leak, report.cause == "cycles") == (False, freed > 0)


@pytest.mark.parametrize(("last_counts", "leak"), [([], None), ([63], False)])
def test_a_rise_over_the_last_unmeasured_iterations_gets_no_all_clear(last_counts, leak):
    def levels(x):
        return on_host(600, 600) if x == 64 else {}

    assert run(levels, steps=64, at=[0, 1, 2, 4, 8, 16, 32, *last_counts, 64]).leak is leak


def test_a_cgroup_that_throttles_is_forecast_against():
    holding = replace(kept_on_gpu(is_graph=False), device="cpu")
    headrooms = [Headroom("the machine", "cpu", 410_000 * MB), Headroom(THROTTLE, "cpu", 100 * MB)]
    report = run(lambda x: on_host(500 + 10 * x, 500 + 10 * x), holdings=[holding], headrooms=headrooms)
    assert (report.forecast.limit, report.forecast.iterations_left) == (THROTTLE, 10)
    assert "throttle" in report.forecast.summary


def test_a_fragmented_cache_is_blamed_where_it_has_the_room():
    refusal = Refusal(GPU, 100 * MB, 1000 * MB, free=0, allocated=700 * MB, cached=300 * MB)
    shortage = Shortage(refusal, 700 * MB, 300 * MB, 1000 * MB, step=700 * MB, variables=[], phase="forward")
    report = run(lambda x: on_gpu(700, 1000), status="out-of-memory", shortage=shortage, expandable=[GPU])
    assert report.summary.startswith("cuda:0 ran out of memory in the forward pass.")
    assert "torch asked for 100 MB more" in report.summary
    assert "expandable_segments" in report.findings[0].advice
    assert report.forecast.limit == GPU


def test_growth_between_the_last_two_readings_of_a_timed_loop_gets_no_all_clear():
    levels = {0: 500, 0.01: 500, 0.02: 500, 0.6: 740}
    rows = [Row(seconds, seconds, Reading(**on_host(level, level))) for seconds, level in levels.items()]
    loop = LoopRecording("second", rows, location=Location("In[1]", 1, "while"), steps=500_000, is_exact=False)
    report = diagnose(Recording("finished", rows, loops=[loop], seconds=0.6))
    assert report.leak is None
    assert "ended too soon" in report.summary
