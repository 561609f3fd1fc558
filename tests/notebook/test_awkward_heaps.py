"""Nothing that a namespace may hold breaks the cell or the scan, or hides a leak beside it."""

import pytest
from support.cells import GRAPH_LEAK, LEAK, holder, verdict

ODD_TENSORS = {
    "sparse": "(leaf * 2).to_sparse()",
    "sparse CSR": "(leaf * 2).to_sparse_csr()",
    "nested": "torch.nested.as_nested_tensor([leaf * 2, leaf[:2] * 2])",
    "jagged": "torch.nested.as_nested_tensor([leaf * 2, leaf[:2] * 2], layout=torch.jagged)",
    "meta": "torch.empty(10**6, 10**6, device='meta', requires_grad=True).tanh()",
    "quantised": "torch.quantize_per_tensor(leaf.detach(), 0.1, 0, torch.qint8)",
    "mkldnn": "(leaf * 2).to_mkldnn() if torch.backends.mkldnn.is_available() else None",
    "complex": "(leaf * 1j).conj()",
    "empty": "leaf[:0] * 2",
    "subclass": "(leaf * 2).as_subclass(Spy)",
    "wrapper subclass": "torch.Tensor._make_wrapper_subclass(Wrapper, (4, 4))",
    "uninitialised parameter": "nn.parameter.UninitializedParameter()",
    "view of a modified base": "stale_view()",
}
ODD_TENSOR_SETUP = """
    calls = []
    leaf = torch.ones(4, 4, requires_grad=True)

    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(str(function))
            return super().__torch_function__(function, types, args, kwargs)

    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            calls.append(str(function))
            raise NotImplementedError

    def stale_view():
        base = leaf * 2
        view = base.unbind()[0]
        base.mul_(2)
        return view
"""

TOUCHY_OBJECTS = """
    import weakref
    calls = []

    def trap(name):
        def method(*arguments):
            calls.append(name)
            raise RuntimeError(name)
        return method

    METHODS = "repr str len eq bool iter getitem getattr sizeof dir index".split()
    TRAPS = {f"__{name}__": trap(name) for name in METHODS} | {"__hash__": object.__hash__}
    TRAPS |= {name: property(trap(name)) for name in ("__class__", "shape", "nbytes", "grad_fn", "items", "values")}
    Meta = type("Meta", (type,), {"__repr__": trap("class repr"), "__getattr__": trap("class getattr")})
    Touchy = Meta("Touchy", (), TRAPS)
    touchy = [Meta("Touchy", (base,), TRAPS)() for base in (object, list, dict, set, tuple)]
    keyed = {Touchy(): [1]}
    dead_proxy = weakref.proxy(Touchy())
    bare = Touchy()
"""

HEAPS = {
    "deep nesting": "deep = []\nfor _ in range(100_000):\n    deep = [{'next': deep}]",
    "cycles": "ring = []\nring.append({'ring': ring, 'globals': globals()})",
    "huge container": "huge = [[i] for i in range(1_000_000)]",
    "odd keys": "odd = {key: [key] for key in (float('nan'), 10**5000, '\\ud800', b'\\xff', (1, (2,)), 'x' * 10**6)}",
    "key in globals that is no name": "globals()[7] = [1]",
    "frozen collector": "gc.freeze()",
    "disabled collector": "gc.disable()",
}

MUTATING_THREAD = """
    import threading
    busy = {"dict": {}, "list": [], "set": set(), "deque": __import__("collections").deque(maxlen=500)}
    stop = threading.Event()

    def churn():
        n = 0
        while not stop.is_set():
            n += 1
            busy["dict"][n] = [n]
            busy["list"].append([n])
            busy["set"].add((n,))
            busy["deque"].append([n])
            if n % 2000 == 0:
                for container in busy.values():
                    container.clear()

    sys.setswitchinterval(1e-4)
    thread = threading.Thread(target=churn)
    thread.start()
"""


@pytest.mark.parametrize("kind", ODD_TENSORS)
def test_odd_tensors(torch_kernel, kind):
    torch_kernel.run(ODD_TENSOR_SETUP)
    torch_kernel.run(f"odd = [{ODD_TENSORS[kind]} for _ in range(3)]\ncalls.clear()")
    for report in (torch_kernel.profile(GRAPH_LEAK), torch_kernel.scan()):
        assert holder(report) == "scores[*]"
        assert all(group["own_bytes"] + group["pinned_bytes"] < 1e9 for group in report["tensors"])
    assert torch_kernel.value("calls") == []


def test_methods_of_user_objects_are_never_called(fresh_kernel):
    fresh_kernel.run(TOUCHY_OBJECTS)
    report = fresh_kernel.profile("""
        kept = {}
        for item in [Touchy() for _ in range(40)]:
            item.data = np.ones(250_000)
            kept[Touchy()] = item
    """)
    fresh_kernel.run("%memlens scan")
    assert "kept" in holder(report)
    assert fresh_kernel.value("calls") == []


@pytest.mark.parametrize("heap", HEAPS)
def test_leak_is_found_beside(fresh_kernel, heap):
    fresh_kernel.run(HEAPS[heap])
    collector = fresh_kernel.value("[gc.isenabled(), gc.get_freeze_count() > 0]")
    report = fresh_kernel.profile(LEAK)
    assert verdict(report) == (True, "objects")
    assert "kept" in holder(report)
    assert fresh_kernel.value("[gc.isenabled(), gc.get_freeze_count() > 0]") == collector


def test_huge_container_does_not_hide_a_small_pile(torch_kernel):
    torch_kernel.run("before = [[i] for i in range(1_000_000)]\n" + GRAPH_LEAK + "after = [[i] for i in range(10**6)]")
    assert holder(torch_kernel.scan()) == "scores[*]"


def test_thread_that_mutates_containers(torch_kernel):
    torch_kernel.run(MUTATING_THREAD)
    try:
        reports = [torch_kernel.profile(GRAPH_LEAK), torch_kernel.scan(), torch_kernel.scan()]
        assert torch_kernel.value("thread.is_alive()")
    finally:
        torch_kernel.run("stop.set()\nthread.join()\nsys.setswitchinterval(0.005)")
    assert [holder(report) for report in reports] == ["scores[*]"] * 3


@pytest.mark.linux_probes
def test_workers_forked_in_mid_run_work_and_stay_silent(kernel):
    report = kernel.profile("""
        import multiprocessing

        def work(n):
            return sum([i for i in range(n)]), sys.gettrace() is None

        kept, results = [], []
        for i in range(30):
            kept.append(np.ones(250_000))
            with multiprocessing.get_context("fork").Pool(1) as pool:
                results.append(pool.apply_async(work, (100,)).get(30))
    """)
    assert kernel.value("results") == [[4950, True]] * 30
    assert (report["iterations"], report["cause"]) == (30, "objects")


@pytest.mark.linux_probes
def test_pages_shared_with_forked_workers_are_not_counted_again(fresh_kernel):
    fresh_kernel.run("""
        import multiprocessing
        table = np.ones(25_000_000)

        def read(i):
            time.sleep(0.02)
            return table[i * 400_000 : (i + 1) * 400_000].sum()

        pool = multiprocessing.get_context("fork").Pool(2)
    """)
    report = fresh_kernel.profile("for i in range(60):\n    pool.apply(read, (i,))")
    assert report["leak"] is False
    assert max(report["timeline"]["series"]["workers"]) < 100e6


def test_a_large_holder_that_shows_only_as_the_loop_ends_is_measured_in_full(fresh_kernel):
    fresh_kernel.run("""
        import io, xml.etree.ElementTree as ET
        text = io.StringIO("<all>" + f"<row n='1'><name>ab</name><body>{'x' * 2000}</body></row>" * 25_000 + "</all>")
    """)
    report = fresh_kernel.profile("for event, element in ET.iterparse(text):\n    pass")
    assert verdict(report) == (True, "objects")
    assert [each["kept_bytes"] > 25_000 * 2000 for each in report["findings"] if each["leak"]] == [True]


def test_reading_a_text_buffer_is_no_growth_and_loses_no_line(kernel):
    kernel.run("import io\ntext, total = io.StringIO(''.join(f'{n:5000}\\n' for n in range(8000))), 0")
    report = kernel.profile("for line in text:\n    total += int(line)")
    assert (report["leak"], kernel.value("total")) == (False, sum(range(8000)))
