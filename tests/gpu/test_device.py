"""Leaks on a GPU, and when they will exhaust it."""

import subprocess
import sys

import pytest
from support.cells import MB
from support.kernel import profiled

LEAK = "kept = []\nfor i in range(40):\n    kept.append(block(4_000_000))"
GRAPHS = "losses = []\nfor i in range(40):\n    losses.append(weight.exp().sum())"
WEIGHT = "weight = block(4_000_000).requires_grad_()"
UNREADABLE = """
    from jupyter_memlens._platform.probes import process
    mock.patch("torch.cuda.memory_stats_as_nested_dict", side_effect=RuntimeError("a pluggable allocator")).start()
    # With no readings to take them off by, the stand-in's bytes would show on the host, as a real card's do not.
    mock.patch.object(process._LinuxProbe, "read", lambda probe: process.Memory(10**8, 0, 0, 0)).start();
"""


def leaks(report):
    return [(each["cause"], each["device"]) for each in report["findings"] if each["leak"]]


def test_tensors_kept_on_the_device_are_a_leak(gpu):
    report = gpu.profile(LEAK)
    finding = report["findings"][0]
    assert leaks(report) == [("objects", gpu.name)]
    assert "kept" in finding["holder"]
    assert finding["bytes_per_iteration"] == pytest.approx(4 * MB, rel=0.2)
    allocated = report["timeline"]["series"][f"{gpu.name} allocated"]
    assert allocated[-1] - allocated[0] > 100 * MB


def test_graphs_on_the_device_are_one_leak_and_the_hosts_limit_ignores_them(gpu):
    gpu.run(WEIGHT)
    used = gpu.profile("pass")["timeline"]["series"]["private"][-1]
    assert leaks(gpu.profile(GRAPHS, f"--limit {used // MB + 120}MB")) == [("graph", gpu.name)]


def test_a_scan_counts_what_graphs_pin_on_the_device(gpu):
    gpu.run(f"{WEIGHT}\nlosses = [weight.exp().sum() for _ in range(10)]")
    report = gpu.scan("'losses'")
    [group] = report["tensors"]
    assert (report["findings"][0]["device"], group["count"]) == (gpu.name, 10)
    assert group["pinned_bytes"] == pytest.approx(40 * MB, rel=0.15)


def test_a_short_loop_tells_of_the_memory_that_moved(gpu):
    report = gpu.profile("kept = []\nfor i in range(3):\n    kept.append(block(30_000_000))")
    assert f"on {gpu.name} rose by 9" in report["summary"]


def test_reserved_memory_that_rises_alone_is_no_leak(cuda):
    report = cuda.profile("for i in range(12):\n    block((12 + 2 * i) * 10**6).sum().item()")
    assert max(report["timeline"]["series"]["cuda:0 reserved"]) > 100 * MB
    assert report["leak"] is False
    assert report["cause"] in ("allocator", "input-size")


@pytest.mark.linux_probes
def test_the_cache_of_pinned_memory_is_no_leak(stand_in):
    stand_in.run("""
        import mmap
        blocks = []
        def pinned():
            return {"active_bytes": {"current": 0}, "allocated_bytes": {"current": sum(map(len, blocks))}}
        mock.patch("torch.cuda.host_memory_stats_as_nested_dict", pinned, create=True).start()
        block(1000)
    """)
    cell = "for i in range(30):\n    blocks.append(mmap.mmap(-1, 2_000_000))\n    blocks[-1].write(bytes(2_000_000))"
    report = stand_in.profile(cell)
    assert (report["leak"], report["cause"]) == (False, "allocator")
    assert "pinned host memory" in report["summary"]


def test_the_users_peak_statistics_are_untouched(cuda):
    cuda.run("block(300_000_000);model = ConvNet().to(DEVICE)")
    before = cuda.value("torch.cuda.max_memory_allocated()")
    report = cuda.profile("train(model, torch.optim.SGD(model.parameters()), 8, steps=2)", "--peak")
    assert cuda.value("torch.cuda.max_memory_allocated()") == before
    assert "cuda:0 peak" in report["timeline"]["series"]


def test_scalars_count_as_the_blocks_that_they_take(cuda):
    report = cuda.profile("kept = []\nfor i in range(60_000):\n    kept.append(block(4))")
    on_device = [each for each in report["findings"] if each["device"] == "cuda:0"]
    assert [(each["cause"], each["holder"]) for each in on_device] == [("objects", "kept[*]")]
    assert on_device[0]["kept_bytes"] == pytest.approx(60_000 * 512, rel=0.05)
    assert "views" not in " ".join(on_device[0]["evidence"])
    assert "native" not in [each["cause"] for each in report["findings"]]


def test_pinned_memory_counts_as_a_power_of_two(cuda):
    size = """
        from unittest import mock
        from jupyter_memlens._platform.runtime import tensors
        data = torch.ones(300_000, dtype=torch.uint8)
        if DEVICE == "cpu":
            with mock.patch.object(tensors, "device_of", lambda storage: "cpu"):
                with mock.patch.object(torch.UntypedStorage, "is_pinned", lambda storage: True):
                    [storage] = tensors.TensorReader().storages(data)
        else:
            [storage] = tensors.TensorReader().storages(data.pin_memory())
    """
    cuda.run(size)
    assert cuda.value("storage.size") == 2**19


def forecast_and_truth(kernel):
    """Iterations left after the first 30, of a loop that keeps 1 MB each and needs 40 MB more, times SCALE."""
    loop = "for i in range({}):\n    work = block(SCALE * 40_000_000).sum()\n    kept.append(block(SCALE * 10**6))"
    kernel.run("kept = []")
    forecast = kernel.profile(loop.format(30))["forecast"]
    assert kernel.attempt(loop.format(10_000)).error == "OutOfMemoryError"
    assert forecast["limit"] == "cuda:0"
    return forecast["iterations_left"], kernel.value("len(kept)") - 30


@pytest.mark.parametrize("before", ["", "block(SCALE * 250_000_000);"], ids=["with exact peaks", "below an old peak"])
def test_forecast_allows_for_the_iterations_peak_and_the_memory_fraction(cuda, before):
    cuda.run(f"{before}leave_room(130_000_000)")
    forecast, truth = forecast_and_truth(cuda)
    assert forecast == pytest.approx(truth, rel=0.15)


def test_forecast_allows_for_other_processes(stand_in):
    stand_in.run("figures.outside = 270_000_000")
    forecast, truth = forecast_and_truth(stand_in)
    assert forecast == pytest.approx(truth, rel=0.15)


def test_forecast_is_for_the_memory_that_runs_out_first(cuda):
    cuda.run("leave_room(60_000_000)")
    report = cuda.profile("""
        small, large = [], []
        for i in range(40):
            small.append(block(SCALE * 1_000_000))
            large.append(b"x" * (3_000_000 + i))
    """)
    largest_first = ["cpu", "cuda:0"] if cuda.scale == 1 else ["cuda:0", "cpu"]
    assert leaks(report) == [("objects", device) for device in largest_first]
    assert report["forecast"]["limit"] == "cuda:0"


def test_a_holder_on_two_cards_is_a_finding_on_each(stand_in):
    stand_in.run("""
        by_size = lambda storage: "cuda:1" if storage.nbytes() == 2_000_000 else "cuda:0"
        mock.patch("jupyter_memlens._platform.runtime.tensors.device_of", by_size).start()
    """)
    stand_in.run(UNREADABLE)
    report = stand_in.profile("kept = []\nfor i in range(30):\n    kept.append((block(10**6), block(2 * 10**6)))")
    sizes = {each["device"]: each["kept_bytes"] for each in report["findings"] if each["leak"]}
    assert sizes == {"cuda:0": pytest.approx(30 * MB, rel=0.05), "cuda:1": pytest.approx(60 * MB, rel=0.05)}


def test_a_device_that_cannot_be_read_is_judged_by_its_holders(stand_in):
    stand_in.run(WEIGHT)
    stand_in.run(UNREADABLE)
    report = stand_in.profile(GRAPHS)
    assert leaks(report) == [("graph", "cuda:0")]
    assert report["findings"][0]["kept_bytes"] == pytest.approx(160 * MB, rel=0.1)
    assert "cannot read how full cuda:0 is" in " ".join(report["notes"])
    assert stand_in.profile("for i in range(40):\n    loss = weight.exp().sum()")["leak"] is False


def test_a_leak_that_exhausts_the_device_is_blamed_for_it(cuda):
    cuda.run("model = ConvNet().to(DEVICE); inputs, targets = model.batch(16 * SCALE, DEVICE); leave_room(150_000_000)")
    cell = "losses = []\nfor i in range(1000):\n    losses.append(F.cross_entropy(model(inputs), targets))"
    assert cuda.attempt(profiled(cell)).error == "OutOfMemoryError"
    report = cuda.report()
    assert (report["status"], report["cause"], leaks(report)) == ("out-of-memory", "graph", [("graph", "cuda:0")])
    largest = report["out_of_memory"]["held"][0]
    assert (largest["name"], largest["kept_bytes"]) == ("a leak", pytest.approx(140 * MB * cuda.scale, rel=0.15))


def test_cuda_is_not_initialised_by_profiling():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a real CUDA device")
    code = """
import torch, jupyter_memlens
kept, model = [], torch.nn.Linear(1000, 1000)
with jupyter_memlens.record(peak=True) as run:
    for _ in run.track(range(40)):
        kept.append(model(torch.ones(1000, 1000)))
jupyter_memlens.scan()
raise SystemExit(torch.cuda.is_initialized())
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
