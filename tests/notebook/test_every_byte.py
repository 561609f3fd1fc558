"""Memory is found whichever loop keeps it and whichever allocator serves it, and earlier cells are not blamed."""

import json
import re
from pathlib import Path

import pytest
from support.cells import HEALTHY, LEAK, MB, holder, storing_line, verdict
from support.kernel import profiled

from jupyter_memlens._diagnose.verdict import diagnose
from jupyter_memlens._report.storage.codec import to_dict
from jupyter_memlens._report.storage.recordings import recording_from_json

MALLOC = "import ctypes\nlibc = ctypes.CDLL(None)\nlibc.malloc.restype = ctypes.c_void_p\n"


def sizes(report):
    return {finding["holder"]: finding["kept_bytes"] for finding in report["findings"] if finding["leak"]}


def parts(report):
    (balance,) = report["balance"]
    assert sum(part["kept_bytes"] for part in balance["parts"]) == balance["grown_bytes"]
    return {part["name"]: part["kept_bytes"] for part in balance["parts"]}


def test_every_loop_that_keeps_memory_is_reported_beside_a_slower_one(kernel):
    kernel.run("""
        first, second = [], []

        def collect():
            for i in range(30):
                first.append(np.ones(250_000))

        def gather():
            for i in range(30):
                second.append(np.ones(125_000))

        def wait():
            for i in range(10):
                time.sleep(0.1)
    """)
    report = kernel.profile("collect()\ngather()\nwait()")
    assert (report["leak"], storing_line(report)) == (True, "first.append(np.ones(250_000))")
    assert sizes(report) == pytest.approx({"first[*]": 60 * MB, "second[*]": 30 * MB}, rel=0.02)


def test_a_leak_in_the_evaluation_is_placed_in_its_own_loop(kernel):
    kernel.run("""
        def fit():
            kept = []
            for epoch in range(3):
                for batch in range(60):
                    time.sleep(0.003)
                for sample in range(10):
                    kept.append(np.ones(250_000))
    """)
    report = kernel.profile("fit()")
    assert (report["loop"]["source"], storing_line(report)) == (
        "for sample in range(10):",
        "kept.append(np.ones(250_000))",
    )
    assert len(sizes(report)) == 1


def test_a_loop_in_a_constructor_is_set_up_for_the_one_that_follows(kernel):
    kernel.run("""
        class Model:
            def __init__(self):
                self.layers = []
                for i in range(12):
                    self.layers.append(np.ones(500_000))
    """)
    report = kernel.profile("model = Model()\n" + HEALTHY)
    assert (report["leak"], report["iterations"]) == (False, 40)
    assert "once, before the later loop began" in report["findings"][-1]["summary"]


@pytest.mark.linux_probes
def test_the_balance_has_holders_and_what_no_variable_holds(kernel):
    kernel.run(MALLOC)
    report = kernel.profile(
        "table = np.ones(5_000_000)\n" + LEAK + "    block = ctypes.memset(libc.malloc(1_000_000), 1, 1_000_000)"
    )
    found = parts(report)
    assert (found["table"], found["kept"]) == pytest.approx((40 * MB, 80 * MB), rel=0.01)
    assert found["unexplained"] == pytest.approx(40 * MB, rel=0.1), found


@pytest.mark.linux_probes
def test_a_healthy_loop_gives_no_all_clear_to_growth_outside_it(kernel):
    kernel.run(MALLOC)
    report = kernel.profile(HEALTHY + "block = libc.malloc(100_000_000)\nctypes.memset(block, 1, 100_000_000);")
    kernel.run("libc.free(ctypes.c_void_p(block))")
    assert (report["leak"], parts(report)["unexplained"]) == (None, pytest.approx(100 * MB, rel=0.03))
    assert kernel.profile(HEALTHY + "result = np.ones(12_500_000)")["leak"] is False


@pytest.mark.linux_probes
def test_earlier_garbage_and_holes_in_the_heap_hide_no_native_leak(fresh_kernel):
    fresh_kernel.run(MALLOC + "len(b'x' * 30_000_000)")
    fresh_kernel.run("""
        blocks = [b"x" * (1_300_000 + i if i % 2 else 70_000 + i) for i in range(200)]
        rows = [b"z" * (600 + i % 400) for i in range(100_000)]
        ring = [np.ones(20_000_000)]
        ring.append(ring)
        gc.collect()
        del blocks[1::2], rows[::2], ring
    """)
    report = fresh_kernel.profile(
        "for i in range(80):\n    n = i\n    ctypes.memset(libc.malloc(1_200_000), 1, 1_200_000)"
    )
    assert (verdict(report), report["findings"][0]["location"]["line"]) == ((True, "native"), 4)
    assert report["findings"][0]["kept_bytes"] == pytest.approx(96 * MB, rel=0.1)


def test_images_and_arrow_arrays_each_have_their_own_size(fresh_kernel):
    pytest.importorskip("pyarrow")
    pytest.importorskip("PIL")
    fresh_kernel.run("import pyarrow as pa, pyarrow.compute as pc\nfrom PIL import Image\nimages, tables = [], []")
    report = fresh_kernel.profile("""
        for i in range(40):
            images.append(Image.new("RGB", (500, 500), (1, 2, i)))
            tables.append(pc.add(pa.array(np.arange(250_000)), 1))
    """)
    found = {name.partition("[")[0]: size for name, size in sizes(report).items()}
    assert found == pytest.approx({"images": 40 * MB, "tables": 80 * MB}, rel=0.02)


def test_a_cell_with_no_loop_sees_a_polars_frame(fresh_kernel):
    pytest.importorskip("polars")
    fresh_kernel.run("import polars as pl")
    report = fresh_kernel.profile("frame = pl.select(a=pl.int_range(0, 10_000_000, eager=True) * 2)")
    assert (holder(report), parts(report)["frame"]) == ("frame", pytest.approx(80 * MB, rel=0.02))


def test_a_deep_graph_of_an_earlier_cell_is_not_blamed(torch_kernel):
    torch_kernel.run("total = 0\nfor _ in range(4000):\n    total += net[0].bias[0] * 2")
    assert torch_kernel.profile(HEALTHY)["leak"] is False
    assert list(sizes(torch_kernel.profile(LEAK))) == ["kept[*]"]


def test_the_traceback_of_an_interrupt_is_no_leak(torch_kernel):
    torch_kernel.run("""
        def step(i):
            hidden = [net(x).mean() for _ in range(20)]
            if i == 20:
                raise KeyboardInterrupt
    """)
    assert torch_kernel.attempt(profiled("for i in range(40):\n    step(i)")).error == "KeyboardInterrupt"
    assert (torch_kernel.report()["status"], sizes(torch_kernel.report())) == ("interrupted", {})


@pytest.mark.linux_probes
@pytest.mark.parametrize("batches", [7, 20])
def test_garbage_that_we_collect_in_an_inner_loop_is_no_native_leak_of_the_outer_one(fresh_kernel, batches):
    fresh_kernel.run(f"""
        import gc
        gc.set_threshold(1_000_000)
        def epoch():
            for batch in range({batches}):
                knot = [np.ones(60_000)]
                knot.append(knot)
    """)
    report = fresh_kernel.profile("for _ in range(30):\n    epoch()")
    assert (report["leak"], report["cause"]) == (False, "cycles")
    assert report["findings"][0]["kept_bytes"] == pytest.approx(30 * batches * 480_000, rel=0.1)


@pytest.mark.parametrize(
    "checkpoint",
    ["reader.read(); allocate()", "with mock.patch.object(checkpoints, 'read_pools', allocate): reader.read()"],
    ids=["after a checkpoint", "in the middle of one"],
)
def test_a_collection_that_we_set_off_is_not_booked_as_our_own_work(fresh_kernel, checkpoint):
    fresh_kernel.run(f"""
        import gc
        from unittest import mock
        from jupyter_memlens._record.metering import checkpoints, gauge

        def allocate():
            [[] for _ in range(10_000)]
            return {{}}

        reader = checkpoints.CheckpointReader(gauge.Gauge())
        gc.collect()
        start = reader.read()
        knot = [np.ones(10_000_000)]
        knot.append(knot)
        del knot
        {checkpoint}
        gc.disable()
        with reader.own_work(follows_checkpoint=True):
            pass
        gc.collect()
    """)
    assert abs(fresh_kernel.value("reader.read().allocated - start.allocated")) < 8e6


def test_what_another_thread_frees_during_our_work_is_not_booked_as_ours(fresh_kernel):
    fresh_kernel.run("""
        import gc, threading
        from jupyter_memlens._record.metering import checkpoints, gauge

        gc.disable()
        reader = checkpoints.CheckpointReader(gauge.Gauge())
        start = reader.read()
        levels = []
        for _ in range(3):
            theirs = [np.ones(10_000_000)]
            freeing = threading.Thread(target=theirs.clear)
            with reader.own_work():
                ours = np.ones(5_000_000)
            with reader.own_work():
                del ours
            with reader.own_work():
                freeing.start()
                freeing.join()
            levels.append(reader.read().allocated - start.allocated)
    """)
    assert fresh_kernel.value("levels") == pytest.approx([0, 0, 0], abs=8e6)


def test_what_we_take_beside_a_collection_is_ours_to_free(fresh_kernel):
    fresh_kernel.run("""
        import gc
        from jupyter_memlens._record.metering import checkpoints, gauge

        gc.disable()
        reader = checkpoints.CheckpointReader(gauge.Gauge())
        knot = [np.ones(10_000_000)]
        knot.append(knot)
        del knot
        start = reader.read()
        with reader.own_work():
            reader.collect()
            ours = np.ones(5_000_000)
        with reader.own_work():
            del ours
    """)
    assert abs(fresh_kernel.value("reader.read().allocated - start.allocated")) < 8e6


@pytest.mark.linux_probes
def test_our_allocations_as_a_loop_ends_let_no_garbage_vanish_unmeasured(fresh_kernel):
    fresh_kernel.run("""
        import gc
        from jupyter_memlens._loops.tracker import Subscriber
        from jupyter_memlens._record.recorder import Recorder

        class Allocating(Subscriber):
            def on_tick(self, loop, frame, *, is_last):
                if is_last:
                    gc.set_threshold(10)
                    [[] for _ in range(1000)]

        gc.collect()
        gc.set_threshold(10**8)
    """)
    report = fresh_kernel.profile("""
        Recorder.current.tracker.subscribers.append(Allocating())
        for i in range(100):
            ring = [np.ones(125_000)]
            ring.append(ring)
    """)
    assert verdict(report) == (False, "cycles")
    assert report["findings"][0]["kept_bytes"] == pytest.approx(99 * MB, rel=0.15)


@pytest.mark.linux_probes  # RSS need not fall as garbage is freed
def test_cycles_are_listed_without_the_profilers_own(kernel):
    kernel.run("class Ring:\n    pass")
    cell = "for i in range(60):\n    ring = Ring()\n    ring.data, ring.next = np.ones(125_000), ring"
    kernel.profile(LEAK)
    kernel.run("gc.disable()")
    report = kernel.profile(cell)
    kernel.run("gc.enable()")
    assert verdict(report) == (False, "cycles")
    assert "Ring (59)" in report["findings"][0]["evidence"][-1]
    assert not re.search("Totals|Node", report["findings"][0]["evidence"][-1])
    assert parts(report)["garbage"] == pytest.approx(59 * MB, rel=0.1)


def test_variables_that_are_first_bound_late_are_no_series(torch_kernel):
    names = [f"{stem}{number}_{part}" for stem in "qv" for number in (1, 2) for part in ("loss", "next", "pi")]
    body = "".join(f"\n        {name} = net(x[:2]).sum()" for name in names)
    assert torch_kernel.profile(f"for i in range(1150):\n    if i > 1000:{body}")["leak"] is False


def test_a_saved_recording_replays_to_the_same_report_and_has_no_secret(start_kernel, tmp_path):
    kernel = start_kernel(env={"MEMLENS_DEBUG": "1", "TMPDIR": str(tmp_path)})
    kernel.run("import numpy as np\nsecret = 'hf_' + 'k' * 30\nstore = {secret: []}")
    log = kernel.run(profiled("for i in range(30):\n    store[secret].append(np.ones(250_000))")).stream("stderr")
    text = Path(re.search(r"the recording is in (.+)", log)[1].strip()).read_text()
    assert kernel.report()["leak"] is True
    assert json.loads(json.dumps(to_dict(diagnose(recording_from_json(text))))) == kernel.report()
    assert "kkkk" not in text
