"""A step that does not fit on its GPU: the report, and whether its advice works."""

import re

import pytest
from support.cells import MB
from support.kernel import profiled

SETUP = "model = {model}.to(DEVICE); optimizer = torch.optim.Adam(model.parameters())"
REPEATING = "Transformer(widths=[256] * 6)"


def run_out(kernel, cell, flags=""):
    outcome = kernel.attempt(profiled(cell, flags))
    assert outcome.error == "OutOfMemoryError"
    report = kernel.report()
    assert not [note for note in report["notes"] if "memlens failed" in note]
    return report


def fits(kernel, size, options=""):
    kernel.run("%memlens release\noptimizer.zero_grad()")
    return kernel.attempt(f"train(model, optimizer, {size}, 2{options})").error is None


def held(report):
    return {part["name"]: part["kept_bytes"] for part in report["out_of_memory"]["held"]}


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "size", "options", "flags", "phase"),
    [
        (REPEATING, 60, "", "--peak", "forward"),
        (REPEATING, 100, ", autocast=True", "", "forward"),
        ("Transformer(widths=[64] * 12)", 60, "", "", "forward"),
        ("Decoder()", 100, "", "", "forward"),
        ("Decoder(vocabulary=8000)", 100, "", "", "forward"),
        ("ConvNet()", 122, "", "--peak", None),
    ],
    ids=["transformer", "autocast", "more layers than a verdict needs", "decoder", "large vocabulary", "only just"],
)
def test_the_advised_batch_fits_and_half_as_much_again_does_not(cuda, model, size, options, flags, phase):
    cuda.run(SETUP.format(model=model) + "; leave_room(60_000_000)")
    size *= cuda.scale
    report = run_out(cuda, f"train(model, optimizer, {size}, 5{options})", flags)
    anatomy, largest = report["anatomy"][0], report["anatomy"][0]["largest_batch"]
    assert (report["leak"], anatomy["device"], anatomy["batch_size"]) == (None, "cuda:0", size)
    assert anatomy["peak_bytes"] > anatomy["limit_bytes"]
    assert report["summary"].startswith(f"cuda:0 ran out of memory in the {phase or ''}")
    assert f"batch size to {largest:,}" in report["findings"][0]["advice"]
    assert fits(cuda, largest, options)
    assert not fits(cuda, round(1.5 * largest), options)


@pytest.mark.parametrize(("model", "size"), [("Transformer()", "8 * SCALE"), ("Wide(SCALE)", 64)])
def test_a_small_step_tells_the_largest_batch(cuda, model, size):
    cuda.run(SETUP.format(model=model) + "; leave_room(70_000_000)")
    [anatomy] = cuda.profile(f"train(model, optimizer, {size}, 2)", "--peak")["anatomy"]
    assert anatomy["peak_bytes"] == pytest.approx(cuda.value("torch.cuda.max_memory_allocated()"), rel=0.05)
    assert fits(cuda, anatomy["largest_batch"])
    assert not fits(cuda, round(1.5 * anatomy["largest_batch"]))


@pytest.mark.parametrize("options", ["", ", autocast=True"], ids=["float32", "autocast"])
@pytest.mark.parametrize("model", [REPEATING, "Decoder()", "Decoder().with_frozen_layers()", "Deep()"])
@pytest.mark.long
def test_a_step_that_ran_out_has_the_parts_of_a_whole_one(cuda, model, options):
    step = f"train(model, optimizer, 128 * SCALE{options})"
    cuda.run(SETUP.format(model=model) + f"; truth = count_parts(model, optimizer, lambda: {step})")
    cuda.run(SETUP.format(model=model) + "; leave_room(truth['activations'] * 0.55 / SCALE)")
    [anatomy] = run_out(cuda, step)["anatomy"]
    truth = cuda.value("truth")
    for part in ("parameters", "gradients", "optimizer", "activations"):
        assert anatomy[part] == pytest.approx(truth[part], rel=0.1), part
    assert anatomy["basis"] == "estimated"
    first = anatomy["modules"][0]
    inside = [size for name, size in truth["modules"].items() if f"{name}.".startswith(f"{first['name']}.")]
    assert first["activations"] == pytest.approx(sum(inside), rel=0.1) or model == "Deep()"  # its ReLUs are siblings


def test_a_forward_pass_that_ran_out_is_not_run_again(cuda):
    cuda.run("""
        log = open("log.txt", "w", buffering=1)
        class Chatty(ConvNet):
            calls = 0
            def forward(self, inputs):
                self.calls += 1
                print("forward"); print("forward", file=log)
                return super().forward(inputs)
        model = Chatty().to(DEVICE); optimizer = torch.optim.Adam(model.parameters()); leave_room(20_000_000)
    """)
    outcome = cuda.attempt(profiled("train(model, optimizer, 500 * SCALE)"))
    assert cuda.report()["anatomy"][0]["batch_size"] == 500 * cuda.scale
    assert (outcome.stream("stdout"), cuda.value("[model.calls, open('log.txt').read()]")) == (
        "forward\n",
        [1, "forward\n"],
    )


@pytest.mark.parametrize(
    ("setup", "effect", "count"),
    [
        ("calls = numpy.memmap('calls', 'i8', 'w+', shape=1)", "calls[0] += 1", "int(calls[0])"),
        ("calls = multiprocessing.Value('i')", "calls.value += 1", "calls.value"),
        ("source, sink = os.pipe()", "os.write(sink, b'.')", "len(os.read(source, 9))"),
    ],
    ids=["mapped file", "shared value", "pipe"],
)
def test_a_forward_pass_that_ran_out_has_its_effects_once(cuda, setup, effect, count):
    cuda.run(f"""
        import multiprocessing, numpy, os
        {setup}
        class Counting(ConvNet):
            def forward(self, inputs):
                {effect}
                return super().forward(inputs)
        model = Counting().to(DEVICE); optimizer = torch.optim.Adam(model.parameters()); leave_room(20_000_000)
    """)
    assert run_out(cuda, "train(model, optimizer, 500 * SCALE)")["anatomy"][0]["batch_size"] == 500 * cuda.scale
    assert cuda.value(count) == 1


@pytest.mark.parametrize(
    ("model", "size"),
    [("Transformer()", 60), ("Transformer(reentrant=True)", 400), ("ConvNet()", 2000), (REPEATING, 2000)],
    ids=["layers that differ", "reentrant checkpoints", "conv net", "no layer finished"],
)
@pytest.mark.long
def test_a_step_whose_rest_cannot_be_told_gets_lower_bounds_and_a_way_to_the_answer(cuda, model, size):
    cuda.run(SETUP.format(model=model) + "; leave_room(60_000_000)")
    size *= cuda.scale
    report = run_out(cuda, f"train(model, optimizer, {size})")
    [anatomy] = report["anatomy"]
    assert (anatomy["basis"], anatomy["batch_size"], anatomy["largest_batch"]) == ("partial", size, None)
    assert "needs at least" in report["summary"]
    assert "stayed below an earlier peak" not in " ".join(report["notes"])
    assert "Profile that step with --peak" in report["findings"][0]["advice"]
    cuda.run("%memlens release")
    smaller = cuda.profile("train(model, optimizer, 8 * SCALE, 2)", "--peak")
    if "reentrant" in model:
        assert smaller["anatomy"][0]["largest_batch"] is None
        assert "Call torch.cuda.reset_peak_memory_stats()" in " ".join(smaller["notes"])
        cuda.run("torch.cuda.reset_peak_memory_stats()")
        smaller = cuda.profile("train(model, optimizer, 8 * SCALE, 2)", "--peak")
    largest = smaller["anatomy"][0]["largest_batch"]
    assert fits(cuda, largest)
    assert not fits(cuda, round(1.5 * largest))


def test_where_no_batch_is_small_enough_the_optimizer_is_blamed(cuda):
    cuda.run(SETUP.format(model="Wide(SCALE)") + "; leave_room(30_000_000)")
    report = run_out(cuda, "train(model, optimizer, 4)")
    assert "in the optimizer" in report["summary"]
    assert report["anatomy"][0]["largest_batch"] == 0
    assert re.match(r"First run `%memlens release`[^.]+\. Replace Adam", report["findings"][0]["advice"])
    cuda.run("optimizer = torch.optim.SGD(model.parameters())")
    assert fits(cuda, 4)


def test_inference_that_runs_out_gets_a_batch_that_fits_from_a_smaller_step(cuda):
    cuda.run("model = ConvNet().to(DEVICE).eval(); leave_room(60_000_000)")
    cell = "with torch.no_grad():\n    model(model.batch({}, DEVICE)[0])"
    [anatomy] = run_out(cuda, cell.format(1000 * cuda.scale))["anatomy"]
    assert (anatomy["activations"], anatomy["gradients"], anatomy["basis"]) == (0, 0, "partial")
    assert anatomy["peak_bytes"] > anatomy["limit_bytes"]
    cuda.run("%memlens release")
    [anatomy] = cuda.profile(cell.format(125 * cuda.scale), "--peak")["anatomy"]
    cuda.run(cell.format(anatomy["largest_batch"]))
    assert cuda.attempt(cell.format(round(1.5 * anatomy["largest_batch"]))).error == "OutOfMemoryError"


def test_an_earlier_cells_variable_is_named(cuda):
    cuda.run(SETUP.format(model="ConvNet()"))
    cuda.run("old = [block(SCALE * 10**8), block(SCALE * 5 * 10**7)]; leave_room(20_000_000)")
    report = run_out(cuda, "train(model, optimizer, 64 * SCALE)")
    assert held(report)["earlier cells' variables"] == pytest.approx(150 * MB * cuda.scale, rel=0.02)
    assert "`del old`" in report["findings"][0]["advice"]
    assert report["forecast"]["limit"] == "cuda:0"
    cuda.run("del old")
    assert fits(cuda, 64 * cuda.scale)


def test_the_traceback_of_the_last_attempt_is_named(cuda):
    cuda.run(SETUP.format(model="ConvNet()") + "; leave_room(60_000_000)")
    assert cuda.attempt("train(model, optimizer, 200 * SCALE)").error == "OutOfMemoryError"
    report = run_out(cuda, "train(model, optimizer, 64 * SCALE)")
    assert held(report)["earlier outputs and the last traceback"] > 40 * MB * cuda.scale
    assert report["findings"][0]["advice"].startswith("Run `%memlens release`")
    assert fits(cuda, 64 * cuda.scale)


def test_other_processes_are_not_blamed_where_the_memory_fraction_is_the_limit(stand_in):
    stand_in.run("figures.outside = 250_000_000; kept = block(30_000_000); leave_room(10_000_000)")
    report = run_out(stand_in, "data = block(20_000_000)")
    assert list(held(report)) == ["earlier cells' variables"]
    assert "Stop what else" not in report["findings"][0]["advice"]


def test_other_processes_are_named(stand_in):
    stand_in.run("figures.outside = 350_000_000")
    report = run_out(stand_in, "data = block(80_000_000)")
    assert report["out_of_memory"]["requested_bytes"] == pytest.approx(80 * MB, rel=0.01)
    assert held(report)["other processes and the context"] == pytest.approx(350 * MB, rel=0.01)
    assert report["findings"][0]["advice"].startswith("Stop what else uses cuda:0")
    assert report["anatomy"] == []


@pytest.mark.parametrize(
    ("kind", "model", "changed"),
    [
        ("batch", "Transformer()", "train(model, optimizer, 16 * SCALE, 2)"),
        ("checkpointing", "Transformer()", "model.reentrant = False; train(model, optimizer, 32 * SCALE, 2)"),
        ("precision", "Transformer()", "train(model, optimizer, 32 * SCALE, 2, autocast=True)"),
        ("optimizer", "Wide(SCALE)", "train(model, torch.optim.SGD(model.parameters()), 32 * SCALE, 2)"),
    ],
)
def test_advice_saves_about_what_it_says(cuda, kind, model, changed):
    cuda.run(SETUP.format(model=model))
    [anatomy] = cuda.profile("train(model, optimizer, 32 * SCALE, 2)", "--peak")["anatomy"]
    savings = {each["kind"]: each["saved_bytes"] for each in anatomy["savings"]}
    assert list(savings.values()) == sorted(savings.values(), reverse=True)
    before = cuda.value("torch.cuda.max_memory_allocated()")
    cuda.run(f"optimizer.state.clear(); gc.collect(); torch.cuda.reset_peak_memory_stats()\n{changed}")
    assert before - cuda.value("torch.cuda.max_memory_allocated()") == pytest.approx(savings[kind], rel=0.25)
