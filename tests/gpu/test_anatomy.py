"""`--peak` on the host, against a count of what autograd saves in a run without it."""

import json
from pathlib import Path

import pytest

PARTS = ("parameters", "gradients", "optimizer", "activations")
FREEZE = "; model.embedding.requires_grad_(False); model.layers[0].requires_grad_(False)"
DIGEST = "[float(each.double().sum()).hex() for each in (*model.state_dict().values(), torch.rand(1))]"


def setup(model, optimizer="Adam(model.parameters())"):
    return f"torch.manual_seed(0); model = {model}; optimizer = torch.optim.{optimizer}"


def anatomy_of(kernel, cell):
    [anatomy] = kernel.profile(cell, "--peak")["anatomy"]
    return anatomy


def names(anatomy):
    return [module["name"] for module in anatomy["modules"]]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("Transformer()", ""),
        ("ConvNet()", ""),
        ("Transformer()", ", autocast=True"),
        ("Wide()", ", autocast=True"),
        (f"Transformer(){FREEZE}", ""),
        ("Transformer(reentrant=False)", ""),
        ("Transformer(reentrant=True)", ""),
    ],
    ids=["transformer", "conv net", "autocast", "copies of weights", "frozen", "checkpointed", "reentrant"],
)
def test_one_step_gives_the_parts_and_changes_nothing(host, model, options):
    step = f"train(model, optimizer, {{}}{options})"
    host.run(setup(model))
    anatomy, digest = anatomy_of(host, step.format(12)), host.value(DIGEST)
    host.run(f"{setup(model)}; {step.format(12)}")
    assert host.value(DIGEST) == digest
    truth, double = (host.value(f"count_parts(model, optimizer, lambda: {step.format(size)})") for size in (12, 24))
    assert {part: anatomy[part] for part in PARTS} == {part: pytest.approx(truth[part], rel=0.02) for part in PARTS}
    assert (anatomy["device"], anatomy["batch_size"], anatomy["basis"]) == ("cpu", 12, "measured")
    assert anatomy["bytes_per_sample"] == pytest.approx((double["activations"] - truth["activations"]) / 12, rel=0.05)
    assert sum(module["activations"] for module in anatomy["modules"]) <= anatomy["activations"]
    if "reentrant" not in model:
        assert {each["name"]: each["activations"] for each in anatomy["modules"]} == truth["modules"]
        assert anatomy["modules"][0]["activations"] == max(truth["modules"].values())


@pytest.mark.parametrize(("model", "phase"), [("ConvNet()", "backward"), ("Wide()", "optimizer")])
def test_the_peak_is_in_the_phase_that_holds_most(host, model, phase):
    host.run(setup(model))
    assert anatomy_of(host, "train(model, optimizer, 32, steps=2)")["peak_phase"] == phase


def test_steps_of_one_size_are_measured_only_twice_and_a_leak_is_still_found(host):
    host.run(setup("ConvNet()"))
    cell = """
        [steps] = [each for each in gc.get_objects() if type(each).__name__ == "Steps" and not each.measured][-1:]
        measured, kept = [], []
        for i in range(30):
            train(model, optimizer, 2)
            measured.append(steps.measured)
            kept.append(torch.ones(500_000))
    """
    report = host.profile(cell, "--peak")
    measured = host.value("measured")
    assert 0 < measured[0] < measured[1] == measured[-1]
    assert (report["leak"], report["findings"][0]["holder"], len(report["anatomy"])) == (True, "kept[*]", 1)


def test_the_model_is_not_kept_alive(host):
    host.run(f"{setup('ConvNet()')}; import weakref; alive = weakref.ref(model)")
    host.profile(
        "train(model, optimizer, 2, 3); del model, optimizer; gc.collect(); is_gone = alive() is None", "--peak"
    )
    assert host.value("is_gone")


def test_a_slice_of_the_data_set_counts_only_as_itself(host):
    host.run(f"{setup('ConvNet()')}; inputs, targets = model.batch(2000)")
    anatomy = anatomy_of(host, "F.cross_entropy(model(inputs[:8]), targets[:8]).backward()")
    truth = host.value("count_parts(model, optimizer, lambda: train(model, optimizer, 8))")
    assert anatomy["activations"] == truth["activations"]


def test_state_is_foreseen_where_no_update_comes_soon(host):
    host.run(f"{setup('ConvNet()', 'SGD(model.parameters(), momentum=0.9)')}; inputs, targets = model.batch(4)")
    anatomy = anatomy_of(host, "for i in range(6):\n    F.cross_entropy(model(inputs), targets).backward()")
    assert anatomy["optimizer"] == anatomy["parameters"]


def test_no_grad_is_advised_only_where_no_backward_follows(host):
    host.run(f"{setup('ConvNet()')}; inputs, targets = model.batch(8)")
    evaluation = "for i in range(30):\n    model(inputs)"
    anatomy = anatomy_of(host, evaluation)
    assert (anatomy["savings"][0]["kind"], anatomy["gradients"]) == ("no-grad", 0)
    anatomy = anatomy_of(host, f"{evaluation}\nfor i in range(2):\n    train(model, optimizer, 12)")
    assert anatomy["batch_size"] == 12
    assert "no-grad" not in [saving["kind"] for saving in anatomy["savings"]]


def test_a_fused_layer_keeps_its_fast_path(host):
    host.run("model = Transformer().eval(); inputs, _ = model.batch(4)")
    host.profile("with torch.no_grad():\n    watched = model(inputs)", "--peak")
    assert host.value("torch.equal(watched, torch.no_grad()(model)(inputs))")


def test_several_models_are_named_by_their_variables(host):
    host.run("encoder, decoder = nn.Sequential(nn.Linear(8, 256), nn.Tanh()), Wide()")
    anatomy = anatomy_of(host, "decoder(encoder(torch.randn(10, 8))).sum().backward()")
    assert {"encoder.1", "decoder.1"} <= set(names(anatomy))


def test_the_batch_of_a_recurrent_layer_is_its_second_dimension(host):
    host.run("model = nn.GRU(8, 16)")
    assert anatomy_of(host, "model(torch.randn(7, 5, 8))[0].sum().backward()")["batch_size"] == 5


def test_a_deep_graph_is_counted_whole(host):
    cell = """
        for t in range(3000):
            state = state.tanh()
        state.sum().backward()
    """
    host.run("state = torch.ones(10, requires_grad=True)")
    assert anatomy_of(host, cell)["activations"] == 3000 * 40


UNROLLED = """
    for length in {lengths}:
        state = torch.ones(32, 64)
        for _ in range(length):
            state = layer(state).tanh()
        state.sum().backward()
"""


def test_a_late_step_that_is_unrolled_further_is_the_largest(host):
    host.run("layer = torch.nn.Linear(64, 64)")
    anatomy = anatomy_of(host, UNROLLED.format(lengths=[40] * 10 + [120] + [40] * 3))
    assert anatomy["activations"] == pytest.approx(120 * 32 * 64 * 4, rel=0.02)


@pytest.mark.linux_probes
def test_our_copy_of_a_deep_graph_is_not_taken_for_the_growth_of_the_run(host):
    cell = UNROLLED.format(lengths=[800] * 4)
    host.run("layer = torch.nn.Linear(64, 64)")
    host.run(cell)
    [balance] = host.profile(cell, "--peak")["balance"]
    in_use = [part["kept_bytes"] for part in balance["parts"] if part["name"] != "free but not returned"]
    assert sum(in_use) < 3_000_000


def test_a_cell_without_a_step_says_so(host):
    report = host.profile("total = sum(range(10))", "--peak")
    assert report["anatomy"] == []
    assert "found no step" in " ".join(report["notes"])


def test_a_compiled_model_is_not_recompiled(host):
    host.run(f"""
        {setup("Wide()")}
        graphs = []
        compiled = torch.compile(model, backend=lambda graph, inputs: graphs.append(graph) or graph)
    """)
    first = host.run("%%memlens -o first --peak\ntrain(compiled, optimizer, 16)")
    host.run("train(compiled, optimizer, 16)")
    anatomy = anatomy_of(host, "train(compiled, optimizer, 16)")
    assert (host.value("len(graphs)"), first.stream("stderr")) == (1, "")
    truth = host.value("count_parts(model, optimizer, lambda: train(model, optimizer, 16))")
    assert anatomy["activations"] == host.report("first")["anatomy"][0]["activations"] == truth["activations"]


@pytest.mark.long
def test_lightning(host):
    pytest.importorskip("lightning")
    host.run("""
        import lightning
        class Classifier(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = ConvNet()
            def training_step(self, batch, index):
                return F.cross_entropy(self.net(batch[0]), batch[1])
            validation_step = training_step
            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*ConvNet().batch(192)), batch_size=48)
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False)
    """)
    anatomy = anatomy_of(host, "trainer.fit(Classifier(), loader, loader)")
    host.run(setup("ConvNet()"))
    truth = host.value("count_parts(model, optimizer, lambda: train(model, optimizer, 48))")
    assert {part: anatomy[part] for part in PARTS} == {part: pytest.approx(truth[part], rel=0.02) for part in PARTS}
    assert set(names(anatomy)) == {f"net.{name}" for name in truth["modules"]}


@pytest.mark.long
def test_a_transformers_trainer(host):
    pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    host.run("""
        from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
        model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=300, n_positions=16))
        tokens = torch.randint(300, (15, 16))
        arguments = TrainingArguments("out", per_device_train_batch_size=5, max_steps=3, use_cpu=True)
        trainer = Trainer(model, arguments, train_dataset=[{"input_ids": each, "labels": each} for each in tokens])
    """)
    anatomy = anatomy_of(host, "trainer.train();")
    step = "model(input_ids=(batch := tokens[:5].clone()), labels=batch).loss.backward()"
    truth = host.value(f"count_parts(model, trainer.optimizer, lambda: {step})")
    assert {part: anatomy[part] for part in PARTS} == {part: pytest.approx(truth[part], rel=0.02) for part in PARTS}
    assert (anatomy["batch_size"], names(anatomy)[0]) == (5, next(iter(truth["modules"])))


@pytest.mark.long
@pytest.mark.linux_probes
@pytest.mark.parametrize(
    ("name", "needs", "pairs"),
    [
        ("step_too_big", "torch", [("before", "after")]),
        ("language_model", "transformers", [("too_large", "fine_tuned"), ("too_many", "answered")]),
    ],
)
def test_the_example_goes_from_running_out_to_a_step_that_fits(start_kernel, name, needs, pairs):
    pytest.importorskip(needs)
    notebook = json.loads(Path(__file__).parents[2].joinpath(f"examples/{name}.ipynb").read_text())
    kernel = start_kernel(env={"OMP_NUM_THREADS": "1"})
    for cell in (each for each in notebook["cells"] if each["cell_type"] == "code"):
        is_to_fail = "raises-exception" in cell["metadata"].get("tags", [])
        assert kernel.attempt("".join(cell["source"])).error == ("MemoryLimitExceeded" if is_to_fail else None)
    for before, after in (map(kernel.report, pair) for pair in pairs):
        assert before["anatomy"][0]["peak_bytes"] > before["anatomy"][0]["limit_bytes"]
        assert (after["status"], after["anatomy"][0]["basis"]) == ("finished", "measured")
        assert after["anatomy"][0]["batch_size"] <= before["anatomy"][0]["largest_batch"]
