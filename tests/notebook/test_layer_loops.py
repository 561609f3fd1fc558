"""A loop over a model's layers is a part of one step, however many layers there are."""

import pytest
from support.cells import holder, verdict

DEEP_MODEL = """
    class Deep(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(512, 512) for _ in range(24))

        def forward(self, hidden):
            for layer in self.layers:
                hidden = layer(hidden).tanh()
            return hidden

    def train(steps, history=None):
        for _ in range(steps):
            model(batch).mean().backward()
            if history is not None:
                history.append(torch.ones(1_000_000))

    model = Deep()
    batch = torch.randn(500, 512)
"""


@pytest.fixture
def deep(torch_kernel):
    torch_kernel.run(DEEP_MODEL)
    return torch_kernel


@pytest.mark.parametrize(
    ("cell", "name"),
    [
        ("out = model(batch)", "out"),
        # What an older variable gains in freed memory shows only in malloc's figures.
        pytest.param("model(batch).sum().backward()", "model", marks=pytest.mark.linux_probes),
    ],
)
def test_one_pass_through_many_layers_is_no_loop(deep, cell, name):
    report = deep.profile(cell)
    assert (report["leak"], report["loop"], holder(report)) == (None, None, name)


@pytest.mark.parametrize("flags", ["", "--peak"])
def test_two_steps_are_too_few_although_their_layers_are_many(deep, flags):
    report = deep.profile("train(2)", flags)
    assert (report["leak"], report["iterations"]) == (None, 2)


def test_a_leak_around_the_model_is_counted_in_steps(deep):
    report = deep.profile("history = []\ntrain(12, history)")
    assert (verdict(report), holder(report), report["iterations"]) == ((True, "objects"), "history[*]", 12)
