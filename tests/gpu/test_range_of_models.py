"""`--peak` against the real peaks of unprofiled runs, with every piece of its advice followed."""

import pytest
from support.cells import MB
from support.kernel import profiled

IMPORTS = "import gc, psutil\nfrom dataclasses import replace\nfrom workloads import *"
NEEDS = {"conv net": "torch", "plain decoder": "torch", "LoRA": "peft"}


pytestmark = pytest.mark.long

WORKLOADS = [
    ("conv net", "training", 128),
    ("conv net", "inference", 512),
    ("plain decoder", "training", 8, 128),
    ("plain decoder", "inference", 32, 128),
    ("encoder", "training", 12, 160),
    ("encoder", "inference", 64, 192),
    ("decoder", "training", 8, 160),
    ("decoder", "inference", 24, 160),
    ("decoder", "generation", 192, 8, 40),
    ("LoRA", "training", 8, 160),
    ("LoRA", "inference", 24, 160),
    ("encoder-decoder", "training", 6, 128),
    ("encoder-decoder", "inference", 24, 128),
    ("encoder-decoder", "generation", 96, 32, 64),
]
EACH_WORKLOAD = pytest.mark.parametrize("arguments", WORKLOADS, ids=lambda arguments: " ".join(arguments[:2]))


def define(kernel, arguments, device="cpu", scale=1):
    model, work, batch, *lengths = arguments
    pytest.importorskip(NEEDS.get(model, "transformers"))
    kernel.run(f"{IMPORTS}\nworkload = Workload({model!r}, {work!r}, {batch * scale}, *{lengths}, device={device!r})")


def assert_as_promised(anatomy, real_peak):
    """`real_peak` measures the workload that an expression gives."""
    before = real_peak("workload")
    assert anatomy["peak_bytes"] - anatomy["other"] == pytest.approx(before, rel=0.15)
    promised = {saving["advice"]: saving["saved_bytes"] for saving in anatomy["savings"]}
    saved = {saving["advice"]: before - real_peak(f"workload.following({saving})") for saving in anatomy["savings"]}
    assert promised
    assert saved == pytest.approx(promised, rel=0.25)


def workloads_that_fit(anatomy):
    assert anatomy["largest_batch"]
    yield f"replace(workload, batch={anatomy['largest_batch']})"
    if anatomy["sequence_length"]:
        yield f"workload.with_length({anatomy['longest_sequence']})"


@pytest.fixture(scope="module")
def unprofiled(start_torch_kernel):
    pytest.importorskip("torch")
    with start_torch_kernel({"MALLOC_MMAP_THRESHOLD_": "16384"}) as kernel:
        yield kernel


@pytest.mark.linux_probes
@EACH_WORKLOAD
def test_on_the_host(host, unprofiled, arguments):
    for kernel in (host, unprofiled):
        define(kernel, arguments)
    host.run("run = workload.prepare()\n%memlens release")
    limit = f"--limit {host.value('psutil.Process().memory_info().rss') // MB + 250}MB"
    [anatomy] = host.profile("run()", f"--peak {limit}")["anatomy"]
    assert (anatomy["work"], anatomy["batch_size"]) == arguments[1:3]
    assert_as_promised(anatomy, lambda changed: unprofiled.value(f"peak_on_host({changed})"))
    for fitting in workloads_that_fit(anatomy):
        host.run(f"run = {fitting}.prepare()\n%memlens release")
        assert host.attempt(profiled("run()", limit)).error is None, fitting


@EACH_WORKLOAD
def test_on_a_gpu(cuda, arguments):
    define(cuda, arguments, cuda.device, cuda.scale)
    cuda.run("run = workload.prepare(); leave_room(250_000_000); torch.cuda.reset_peak_memory_stats()")
    anatomy = cuda.profile("run()", "--peak")["anatomy"][0]
    assert (anatomy["work"], anatomy["batch_size"]) == (arguments[1], arguments[2] * cuda.scale)
    cuda.run("del run")
    # The stand-in computes as this CPU does, which may go through float32 and then gains nothing.
    has_bfloat16 = cuda.value("getattr(torch.cpu, '_is_avx512_bf16_supported', bool)()")
    if cuda.device == "cpu" and (arguments[0] == "conv net" or not (has_bfloat16 or arguments[1] == "training")):
        anatomy["savings"] = [saving for saving in anatomy["savings"] if saving["kind"] != "precision"]
    assert_as_promised(anatomy, lambda changed: cuda.value(f"peak_on_device({changed})"))
    for fitting in workloads_that_fit(anatomy):
        assert cuda.attempt(f"gc.collect(); {fitting}.prepare()()").error is None, fitting
