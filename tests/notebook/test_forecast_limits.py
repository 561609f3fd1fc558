"""Forecasts against the moment at which the run really ends."""

import pytest
from support.cells import MB
from support.kernel import profiled

BATCHES = """
    import resource, torch
    resource.setrlimit(resource.RLIMIT_NOFILE, (400, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    def batches(count):
        data = [torch.ones(100_000)] * count
        return torch.utils.data.DataLoader(data, num_workers=1, multiprocessing_context="fork")
"""
KEEPING = "kept = []\nfor batch in batches({}):\n    kept.append(batch)"


def test_forecast_allows_for_a_holder_that_is_copied_as_it_grows(fresh_kernel):
    fresh_kernel.run("import psutil")
    flags = f"--limit {fresh_kernel.value('psutil.Process().memory_info().rss') // MB + 700}MB"
    cell = "kept = np.ones(5_000_000)\nfor i in range({}):\n    kept = np.concatenate([kept, np.ones(500_000)])"
    left = fresh_kernel.profile(cell.format(20), flags)["forecast"]["iterations_left"]
    assert fresh_kernel.attempt(profiled(cell.format(200), flags)).error == "MemoryLimitExceeded"
    assert 20 + left == pytest.approx(fresh_kernel.value("i"), rel=0.15)


@pytest.mark.linux_probes
def test_batches_from_workers_meet_the_limit_on_open_files_first(fresh_kernel):
    pytest.importorskip("torch")
    fresh_kernel.run(BATCHES)
    forecast = fresh_kernel.profile(KEEPING.format(100))["forecast"]
    assert forecast["limit"] == "the limit on open files"
    assert "too many open files" in forecast["summary"]
    fresh_kernel.run("del kept, batch")
    fresh_kernel.run(f"try:\n    exec({KEEPING.format(500)!r})\nexcept RuntimeError:\n    count = len(kept); del kept")
    assert 100 + forecast["iterations_left"] == pytest.approx(fresh_kernel.value("count"), rel=0.1)


@pytest.mark.linux_probes
def test_batches_from_workers_meet_a_small_dev_shm_first(fresh_kernel):
    pytest.importorskip("torch")
    fresh_kernel.run(BATCHES)
    fresh_kernel.run(
        "from unittest import mock\nmock.patch('shutil.disk_usage').start().return_value.free = 20_000_000"
    )
    forecast = fresh_kernel.profile(KEEPING.format(100))["forecast"]
    assert (forecast["limit"], forecast["iterations_left"]) == ("/dev/shm", pytest.approx(50, rel=0.1))
