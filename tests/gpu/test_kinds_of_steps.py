"""`--peak` beyond training at one shape: the largest of many steps, inference, generation, and unusual weights."""

import json
import subprocess
import sys

import pytest
from support.cells import MB
from support.command import MEMLENS, in_folder
from support.kernel import REPORT, profiled, write_files

from jupyter_memlens._platform.probes.procfs import linux_readers

LOSS = "F.cross_entropy(model(tokens), tokens.flatten())"
GENERATOR = """
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.keys = nn.Embedding(100, 16), nn.ModuleList(nn.Linear(16, 1024) for _ in range(6))

        def forward(self, tokens, cache):
            hidden, extended = self.embedding(tokens), []
            for index, layer in enumerate(self.keys):
                new = layer(hidden).unflatten(-1, (2, 2, 256)).permute(2, 0, 3, 1, 4)
                pairs = zip(cache[index], new) if cache else ((part[:, :, :0], part) for part in new)
                extended.append(tuple(torch.cat(pair, dim=2) for pair in pairs))
            return tokens[:, -1:], extended

    @torch.no_grad()
    def generate(tokens, count):
        cache = []
        for _ in range(count):
            tokens, cache = model(tokens, cache)

    model = Attention()
"""
BYTES_A_TOKEN = 6 * 1024 * 4


def anatomy_of(kernel, cell, flags=""):
    [anatomy] = kernel.profile(cell, f"--peak {flags}")["anatomy"]
    return anatomy


def test_the_largest_step_is_measured_wherever_it_comes(host):
    host.run(f"""
        model = Decoder(); optimizer = torch.optim.Adam(model.parameters())
        def step(length):
            tokens = torch.randint(500, (4, length))
            optimizer.zero_grad(); {LOSS}.backward(); optimizer.step()
    """)
    anatomy = anatomy_of(host, "for length in [16, 20] * 10 + [128] + [16] * 9:\n    step(length)")
    truth = host.value("count_parts(model, optimizer, lambda: step(128))")
    assert (anatomy["batch_size"], anatomy["sequence_length"], anatomy["work"]) == (4, 128, "training")
    assert {part: anatomy[part] for part in ("activations", "optimizer")} == {
        part: pytest.approx(truth[part], rel=0.02) for part in ("activations", "optimizer")
    }
    assert anatomy["bytes_per_token"] == pytest.approx(truth["activations"] / 4 / 128, rel=0.02)


def test_an_evaluation_that_comes_late_may_be_the_largest_step(host):
    host.run("""
        model = ConvNet(); optimizer = torch.optim.Adam(model.parameters())
        def evaluate():
            with torch.no_grad():
                model(model.batch(128)[0])
        def evaluate_if_due(step):
            if step == 20:
                evaluate()
    """)
    anatomy = anatomy_of(host, "for step in range(24):\n    train(model, optimizer, 2)\n    evaluate_if_due(step)")
    assert (anatomy["work"], anatomy["batch_size"], anatomy["activations"]) == ("inference", 128, 0)
    assert anatomy["optimizer"] >= 2 * anatomy["parameters"]


def test_the_logits_are_named_and_half_precision_is_not_promised_for_them(host):
    host.run("model = Decoder(20_000); tokens = torch.randint(500, (2, 128))")
    report = host.profile(f"{LOSS}.backward()", "--peak")
    [anatomy] = report["anatomy"]
    largest = anatomy["tensors"][0]
    assert (largest["shape"], largest["dtype"], largest["count"]) == ([2, 128, 20_000], "float32", 3)
    assert "3 tensors of float32 [2, 128, 20000]: the logits and their loss" in host.value(f"str({REPORT})")
    kinds = [saving["kind"] for saving in anatomy["savings"]]
    assert kinds[0] == "loss"
    assert all(saving["saved_bytes"] < 5 * MB for saving in anatomy["savings"] if saving["kind"] == "precision")


def test_a_hand_made_generation_has_its_cache_counted_and_is_no_leak(host):
    host.run(GENERATOR)
    report = host.profile("generate(torch.randint(100, (32, 10)), 50)", "--peak")
    [anatomy] = report["anatomy"]
    # Without malloc's figures, the caches that it has freed cannot be told from a leak in C.
    assert report["leak"] is False or (report["leak"] is None and not linux_readers())
    assert (anatomy["work"], anatomy["sequence_length"]) == ("generation", 59)
    assert (anatomy["kv_cache"], anatomy["bytes_per_token"]) == (32 * 59 * BYTES_A_TOKEN, BYTES_A_TOKEN)
    assert anatomy["peak_bytes"] == pytest.approx(2 * anatomy["kv_cache"], rel=0.15)  # it copies all layers at once


def test_a_cache_that_grows_in_place_has_one_tensor_twice_at_the_peak(host):
    pytest.importorskip("transformers")
    host.run("from workloads import *\nrun = Workload('decoder', 'generation', 32, 4, 20).prepare()")
    anatomy = anatomy_of(host, "run()")
    cache, copy = anatomy["tensors"][:2]
    assert (cache["count"], cache["shape"]) == (12, [32, 2, 23, 96])
    assert (copy["count"], copy["shape"]) == (1, [32, 2, 22, 96])
    assert anatomy["peak_bytes"] >= anatomy["parameters"] + cache["kept_bytes"] + copy["kept_bytes"]


@pytest.mark.long
def test_generate_is_no_leak_with_or_without_the_flag(host):
    pytest.importorskip("transformers")
    host.run("from workloads import *\nrun = Workload('decoder', 'generation', 96, 8, 40).prepare()")
    for flags in ("", "--peak"):
        report = host.profile("run()", flags)
        assert (report["leak"], report["cause"]) == (False, "bounded")
        assert "The KV cache grows by" in report["summary"]


@pytest.mark.linux_probes
def test_a_peak_that_the_tensors_cannot_explain_gets_no_batch(host):
    host.run("""
        import numpy, time
        class Hungry(nn.Linear):
            def forward(self, inputs):
                scratch = numpy.ones(10_000_000)
                time.sleep(0.1)
                return super().forward(inputs)
        model = Hungry(64, 64)
    """)
    anatomy = anatomy_of(host, "model(torch.ones(32, 64)).sum().backward()")
    assert anatomy["unexplained"] == pytest.approx(80 * MB, rel=0.05)
    assert anatomy["peak_bytes"] >= anatomy["unexplained"]
    assert anatomy["largest_batch"] is None
    assert "Part of the peak is unexplained" in host.value(f"str({REPORT})")


def test_a_gradient_penalty_is_part_of_its_step(cuda):
    cuda.run("""
        model = Deep().to(DEVICE); optimizer = torch.optim.Adam(model.parameters())
        def step():
            inputs = model.batch(32 * SCALE, DEVICE)[0].requires_grad_()
            scores = model(inputs)
            [slope] = torch.autograd.grad(scores.sum(), inputs, create_graph=True)
            optimizer.zero_grad(); (scores.mean() + slope.square().mean()).backward(); optimizer.step()
    """)
    anatomy = anatomy_of(cuda, "step(); step()")
    assert anatomy["peak_bytes"] == pytest.approx(cuda.value("torch.cuda.max_memory_allocated()"), rel=0.15)
    assert anatomy["batch_size"] == 32 * cuda.scale


def test_the_weights_of_a_tensor_subclass_count_as_they_are_stored(host):
    host.run("""
        class Quantised(torch.Tensor):
            def __new__(cls, values):
                return torch.Tensor._make_wrapper_subclass(cls, values.shape, dtype=torch.float32)
            def __init__(self, values):
                self.values = values
            @classmethod
            def __torch_dispatch__(cls, function, types, args, kwargs=None):
                if function is torch.ops.aten.detach.default:
                    return cls(args[0].values)
                return function(*(each.values.float() if isinstance(each, cls) else each for each in args))
        model = nn.Linear(1000, 2000, bias=False)
        model.weight = nn.Parameter(Quantised(torch.ones(2000, 1000, dtype=torch.int8)), requires_grad=False)
    """)
    assert anatomy_of(host, "model(torch.ones(8, 1000));")["parameters"] == 2_000_000


def test_weights_that_cannot_be_sized_are_said_to_be_left_out(host):
    host.run("""
        import warnings
        with warnings.catch_warnings(record=True):
            model = torch.ao.quantization.quantize_dynamic(Wide())
    """)
    report = host.profile("model(torch.ones(8, 256));", "--peak")
    assert report["anatomy"][0]["batch_size"] == 8
    assert "The weights of 3 layers, such as `0`, are packed" in " ".join(report["notes"])


@pytest.mark.linux_probes
@pytest.mark.parametrize("in_function", [True, False], ids=["in a function", "in the cell"])
def test_the_advised_batch_runs_after_a_stop_at_the_limit(host, in_function):
    step = "logits = model(tokens)\nloss = F.cross_entropy(logits, tokens.flatten())\nloss.backward()"
    host.run(f"""
        import psutil
        model = Decoder(4000)
        def step(tokens):
            {step.replace(chr(10), "; ")}
        step(torch.randint(500, (2, 64)))
    """)
    host.run("%memlens release")
    flags = f"--peak --limit {host.value('psutil.Process().memory_info().rss') // MB + 200}MB"
    cell = "tokens = torch.randint(500, ({}, 64))\n" + ("step(tokens)" if in_function else step)
    assert host.attempt(profiled(cell.format(160), flags)).error == "MemoryLimitExceeded"
    report = host.report()
    advice, largest = report["findings"][0]["advice"], report["anatomy"][0]["largest_batch"]
    assert f"batch size to {largest} or less" in advice
    if advice.startswith("Run `del"):
        host.run(advice.split("`")[1])
    assert host.profile(cell.format(largest), flags)["anatomy"][0]["largest_batch"] >= 0.7 * largest


RANKS = """
    import sys, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    model = torch.nn.Sequential(torch.nn.Linear(256, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 2048))
    if sys.argv[1] == "FSDP2":
        from torch.distributed.fsdp import fully_shard
        mesh = dist.init_device_mesh("cpu", (2,))
        for module in (model[0], model[2], model):
            fully_shard(module, mesh=mesh)
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.ones(64, 256)).sum().backward()
        optimizer.step()
    dist.destroy_process_group()
"""
WEIGHTS = 4 * (257 * 2048 + 2049 * 2048)


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="needs gloo on loopback")
@pytest.mark.parametrize(("kind", "share"), [("DDP", 1), ("FSDP2", 0.5)])
def test_each_rank_counts_its_own_share_of_the_weights(kind, share, tmp_path):
    fsdp = pytest.importorskip("torch.distributed.fsdp")
    if kind == "FSDP2" and not hasattr(fsdp, "fully_shard"):
        pytest.skip("needs torch 2.6")
    write_files(tmp_path, {"train.py": RANKS})
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launcher, "--no-python", *MEMLENS, "run", "--peak", "--save=run.json", "train.py", kind]
    options = in_folder(tmp_path)
    options["env"] = {**options["env"], "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, **options, timeout=300)
    assert done.returncode == 0, done.stderr
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("run*.json")]
    assert sorted(report["rank"] for report in reports) == [0, 1]
    for report in reports:
        [anatomy] = report["anatomy"]
        sizes = [anatomy[part] for part in ("parameters", "gradients", "optimizer")]
        assert sizes == pytest.approx([share * WEIGHTS, share * WEIGHTS, 2 * share * WEIGHTS], rel=0.02)
        assert (anatomy["batch_size"], anatomy["unexplained"]) == (64, 0)


def test_a_spike_is_explained_by_the_inputs_of_the_model(host):
    host.run("""
        class Encoder(nn.Sequential):
            def forward(self, input_ids):
                return super().forward(input_ids).mean()
        model = Encoder(nn.Embedding(10, 64), nn.Linear(64, 2048), nn.GELU(), nn.Linear(2048, 256))
        lengths = iter([30] * 14 + [500] + [30] * 14 + [400] + [30] * 10)
        @torch.no_grad()
        def encode():
            model(input_ids=torch.ones(24, next(lengths), dtype=torch.long))
    """)
    finding = host.profile("for _ in range(40):\n    encode()")["findings"][0]
    assert (finding["cause"], finding["quantity"]) == ("input-size", "input_ids.shape[1]")
    assert 30 not in [outlier["value"] for outlier in finding["outliers"]]
    assert "padded to its longest text" in finding["advice"]


def test_an_older_torch_gets_a_note_and_no_sizes_of_graphs(host):
    host.run("from unittest import mock\nmodel = ConvNet(); inputs, _ = model.batch(4)")
    host.run("older = mock.patch.object(torch.version, '__version__', '2.1.0'); older.start()")
    try:
        report = host.profile("kept = [model(inputs).sum() for _ in range(3)]\nkept[0].backward()", "--peak")
        answers = [report, host.report("jupyter_memlens.top()"), host.report("jupyter_memlens.scan()")]
    finally:
        host.run("older.stop()")
    assert report["anatomy"] == []
    assert all("needs torch 2.4 or later" in " ".join(answer["notes"]) for answer in answers)
