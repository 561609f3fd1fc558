"""Holders inside workers, and what the workers notice of being looked into."""

import sys

import pytest

pytestmark = pytest.mark.linux_probes

MB = 1_000_000
DATASET = """
    import os, time
    from torch.utils.data import DataLoader, Dataset, IterableDataset

    class Images(Dataset):
        def __init__(self):
            self.decoded = {}
            self.slots = [None] * 800

        def __len__(self):
            return 800

        def __getitem__(self, index):
            image = np.full((200, 200), index, np.float32)
            STORE
            time.sleep(0.002)
            return float(image.mean()), os.getpid()

    def loader_of(dataset, **options):
        return DataLoader(dataset, batch_size=10, num_workers=2, multiprocessing_context="fork", **options)
"""
EPOCH = """
    total, pids = 0, set()
    for means, makers in loader:
        total += means.sum().item()
        pids.update(makers.tolist())
"""
POOL = """
    import functools, multiprocessing, os, threading, time
    history = []

    def remember(star):
        alias = history
        alias.append(np.full(150_000, star))
        time.sleep(0.03)

    @functools.cache
    def memoised(star):
        time.sleep(0.03)
        return np.full(150_000, star)

    def peak(star):
        return memoised(star).max()

    def in_c(star):
        import ctypes
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        ctypes.memset(libc.malloc(1_200_000), 1, 1_200_000)
        time.sleep(0.03)

    def state():
        import signal
        handlers = [str(signal.getsignal(number)) for number in sorted(signal.valid_signals())]
        return threading.active_count(), sys.gettrace() is None, gc.isenabled(), handlers
"""
FREE_HEAP = """
    np.ones(1_000_000).sum()  # freeing a mapped block raises glibc's threshold, so the next ones go on the heap
    blocks = [np.ones(150_000) for _ in range(250)]
    del blocks[:-1]
"""


def dataset_kernel(kernel, store, loader="loader_of(Images())"):
    kernel.run(DATASET.replace("STORE", store))
    kernel.run(f"loader = {loader}")
    return kernel


@pytest.fixture
def pool_kernel(kernel):
    kernel.run(POOL)
    kernel.run("pool = multiprocessing.get_context('fork').Pool(2)")
    yield kernel
    kernel.run("pool.terminate(); pool.join()")


@pytest.mark.parametrize(
    ("store", "options"),
    [("self.decoded[index] = image", ""), ("self.slots[index] = image", "persistent_workers=True")],
)
def test_dataset_cache_is_named_with_its_line_and_workers(torch_kernel, store, options):
    kernel = dataset_kernel(torch_kernel, store, f"loader_of(Images(), {options})")
    report = kernel.profile(EPOCH)
    (finding,) = [each for each in report["findings"] if each["leak"]]
    assert (report["leak"], report["cause"]) == (True, "workers")
    assert finding["holder"].endswith(f"dataset{store[4:].partition('[')[0]}[*]")
    assert finding["location"]["source"] == store
    assert finding["location"]["function"].endswith("__getitem__")
    assert not any("read from the source" in each for each in finding["evidence"])
    assert finding["pids"] == kernel.value("sorted(pids)")
    assert finding["kept_bytes"] == pytest.approx(800 * 160_000, rel=0.25)
    assert kernel.value("total") == sum(range(800))


def test_cache_that_each_epoch_fills_anew_is_counted_once(torch_kernel):
    kernel = dataset_kernel(torch_kernel, "self.decoded[index] = image")
    report = kernel.profile("for epoch in range(3):\n    for batch in loader:\n        pass")
    finding = report["findings"][0]
    assert (report["leak"], report["cause"], len(finding["pids"])) == (False, "workers", 2)
    assert finding["kept_bytes"] == pytest.approx(800 * 160_000, rel=0.25)
    assert "when they are replaced" in report["summary"]


@pytest.mark.long
def test_cache_that_is_full_after_one_epoch_is_no_leak(torch_kernel):
    store = "self.decoded[index] = image"
    kernel = dataset_kernel(torch_kernel, store, "loader_of(Images(), persistent_workers=True)")
    report = kernel.profile("for epoch in range(3):\n    for batch in loader:\n        pass")
    assert (report["leak"], report["cause"]) == (False, "workers")
    assert "has stopped growing" in report["summary"]


def test_healthy_workers_are_no_finding(torch_kernel):
    report = dataset_kernel(torch_kernel, "pass").profile(EPOCH)
    assert (report["leak"], report["cause"]) == (False, "none")


@pytest.mark.long
@pytest.mark.parametrize("past", ["pass", FREE_HEAP], ids=["as it is", "in inherited free memory"])
def test_local_of_a_streaming_dataset(torch_kernel, past):
    kernel = dataset_kernel(torch_kernel, "pass")
    kernel.run(past)
    kernel.run("""
        class Stream(IterableDataset):
            def __iter__(self):
                seen = []
                for index in range(400):
                    seen.append(np.full((200, 200), index, np.float32))
                    time.sleep(0.002)
                    yield 0.0, os.getpid()
        loader = loader_of(Stream())
    """)
    finding = kernel.profile(EPOCH)["findings"][0]
    assert finding["holder"].startswith("seen[*] in ")
    assert finding["location"]["source"].startswith("seen.append(")
    assert finding["kept_bytes"] == pytest.approx(800 * 160_000, rel=0.25)


def test_copy_on_write_names_the_list_that_is_read(torch_kernel):
    kernel = dataset_kernel(torch_kernel, "pass")
    kernel.run("""
        class Captions(Dataset):
            def __init__(self):
                self.unread = [f"{i:08d}," * 400 for i in range(32_000)]
                self.texts = [f"{i:08d} " * 330 for i in range(32_000)]
            def __len__(self):
                return len(self.texts) // 40
            def __getitem__(self, i):
                time.sleep(0.002)
                return float(sum(map(len, self.texts[40 * i : 40 * i + 40]))), os.getpid()
        loader = loader_of(Captions(), shuffle=True)
    """)
    finding = kernel.profile(EPOCH)["findings"][0]
    assert (finding["cause"], finding["holder"]) == ("workers", "loader.dataset.texts")
    assert finding["pids"] == kernel.value("sorted(pids)")
    assert any("copy-on-write" in each for each in finding["evidence"])


@pytest.mark.parametrize(
    ("task", "holder", "line"),
    [("remember", "history[*]", "alias.append("), ("peak", "memoised", "return memoised(star)")],
)
def test_pool_from_an_earlier_cell(pool_kernel, task, holder, line):
    before = pool_kernel.value("pool.apply(state)")
    finding = pool_kernel.profile(f"for star in range(100):\n    pool.apply({task}, (star,))")["findings"][0]
    assert (finding["cause"], finding["leak"]) == ("workers", True)
    assert finding["holder"].startswith(holder)
    assert finding["location"]["source"].startswith(line)
    assert finding["pids"] == pool_kernel.value("sorted(each.pid for each in multiprocessing.active_children())")
    assert finding["kept_bytes"] == pytest.approx(120 * MB, rel=0.25)
    assert pool_kernel.value("pool.apply(state)") == before
    assert before[:3] == [1, True, True]


def finding_of_new_pool(kernel, task, before_fork="pass"):
    kernel.run(POOL)
    kernel.run(before_fork)
    kernel.run("pool = multiprocessing.get_context('fork').Pool(2)")
    finding = kernel.profile(f"for star in range(100):\n    pool.apply({task}, (star,))")["findings"][0]
    kernel.run("pool.terminate(); pool.join()")
    return finding


def test_growth_in_c_gets_no_holder(fresh_kernel):
    finding = finding_of_new_pool(fresh_kernel, "in_c")
    assert (finding["cause"], finding["holder"], finding["pids"]) == ("workers", None, [])
    assert any("None of your variables" in each for each in finding["evidence"])


@pytest.mark.long
def test_growth_into_inherited_free_memory_is_not_blamed_on_a_dataset(fresh_kernel):
    fresh_kernel.run(FREE_HEAP)
    in_c = finding_of_new_pool(fresh_kernel, "in_c")
    assert (in_c["cause"], in_c["holder"]) == ("workers", None)
    assert "free memory that they inherited" in in_c["advice"]
    assert finding_of_new_pool(fresh_kernel, "remember")["holder"] == "history[*]"


def test_look_does_not_copy_a_large_table_into_the_worker(kernel):
    kernel.run(POOL)
    kernel.run("""
        import psutil
        table = {i: f"{i:08d} " * 330 for i in range(40_000)}
        pool = multiprocessing.get_context("fork").Pool(2)
        def dirty():
            return sum(psutil.Process(each.pid).memory_full_info().uss for each in multiprocessing.active_children())
    """)
    finding = kernel.profile("for star in range(100):\n    pool.apply(remember, (star,))")["findings"][0]
    private = kernel.value("dirty()")
    kernel.run("pool.terminate(); pool.join()")
    assert finding["holder"] == "history[*]"
    assert private < 120 * MB + 100 * MB  # the table would add 120 MB in each


def test_what_the_holder_had_at_the_fork_is_not_counted(kernel):
    finding = finding_of_new_pool(kernel, "remember", "history += [np.ones(150_000) for _ in range(150)]")
    assert finding["holder"] == "history[*]"
    assert finding["kept_bytes"] == pytest.approx(120 * MB, rel=0.3)


TASK = "import time\nkept = []\ndef task(i):\n    kept.append(b'x' * (1_200_000 + i))\n    time.sleep(0.03)\n"
IN_POOL = """
    with multiprocessing.get_context(METHOD).Pool(1) as pool:
        for i in range(100):
            pool.apply(tasks.task, (i,))
"""
IN_JOBLIB = """
    with joblib.Parallel(2, batch_size=1) as parallel:
        for i in range(50):
            parallel(joblib.delayed(tasks.task)(i) for _ in range(2))
"""


@pytest.mark.parametrize(
    "cell",
    [
        IN_POOL.replace("METHOD", "'spawn'"),
        pytest.param(IN_POOL.replace("METHOD", "'forkserver'"), marks=pytest.mark.long),
        pytest.param(IN_JOBLIB, marks=pytest.mark.long),
    ],
    ids=["spawn", "forkserver", "joblib"],
)
def test_workers_that_are_not_forked_need_no_debugger(start_kernel, cell):
    pytest.importorskip("joblib")
    kernel = start_kernel({"tasks.py": TASK})
    kernel.run("import joblib, multiprocessing, os, tasks; os.environ['PATH'] = ''")
    finding = kernel.profile(cell)["findings"][0]
    assert (finding["cause"], finding["leak"], finding["holder"]) == ("workers", True, "tasks.kept[*]")
    assert finding["location"]["source"].startswith("kept.append(")
    assert finding["kept_bytes"] == pytest.approx(120 * MB, rel=0.25)


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="needs no gdb")
def test_an_earlier_pool_that_cannot_be_entered_says_why(fresh_kernel):
    finding = finding_of_new_pool(fresh_kernel, "remember", "os.environ['PATH'] = ''")
    assert (finding["cause"], finding["holder"]) == ("workers", None)
    assert any("gdb is needed" in each for each in finding["evidence"])
    assert "num_workers=0" in finding["advice"]


def test_a_worker_has_no_thread_of_ours_outside_a_recording(fresh_kernel):
    fresh_kernel.run("""
        import multiprocessing, os
        def threads():
            return len(os.listdir("/proc/self/task"))
        before = multiprocessing.get_context("fork").Pool(1)
    """)
    fresh_kernel.profile("during = multiprocessing.get_context('fork').Pool(1)\ncount = during.apply(threads)")
    fresh_kernel.run("after = multiprocessing.get_context('fork').Pool(1); time.sleep(0.2)")
    assert fresh_kernel.value("[count] + [pool.apply(threads) for pool in (before, during, after)]") == [2, 1, 1, 1]
