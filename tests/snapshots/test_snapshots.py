"""The full text of every kind of report. After a change of wording, run pytest here with --update-snapshots."""

import re
from pathlib import Path

import pytest
from support.replays import KINDS, replayed

from jupyter_memlens._views.text import render_text

TEXTS = Path(__file__).parent / "texts"
FULL_KERNEL = """
    import numpy as np, torch
    from torch import nn
    model = nn.Sequential(nn.Linear(2000, 4000), nn.Tanh(), nn.Linear(4000, 1))
    optimizer = torch.optim.Adam(model.parameters())
    x = torch.randn(100, 2000)
    model(x).sum().backward()
    optimizer.step()
    results = {"images": np.ones(12_000_000), "first_rows": np.ones((3000, 2000))[:5]}
    best = {"model": model}
"""
LISTS = """
    metrics = {name: [] for name in ("rmse", "mae", "bias", "spread", "drift", "skew")}
    for step in range(10):
        for rows, values in enumerate(metrics.values()):
            values.append(model(x[: 60 - 8 * rows]).mean())
    del values
"""
APPENDING = "for step in range(10):\n    losses.append(model(x).mean())"
# These have no recording, so they are asked of a kernel, and their sizes are left out of the comparison.
QUESTIONS = {
    "top": ["%memlens top"],
    "top-of-a-variable": ["%memlens top results"],
    "why": ["%memlens why model"],
    "why-after-del": ["del model, best", "%memlens why model"],
    "scan": [LISTS, "%memlens scan"],
    "scan-with-no-leak": ["%memlens scan"],
    "cells": ["losses = []", "%memlens auto on", APPENDING, APPENDING, APPENDING, APPENDING, "%memlens cells"],
}


@pytest.fixture
def assert_as_saved(request):
    def check(name, text, essence=str):
        path = TEXTS / f"{name}.txt"
        if request.config.getoption("--update-snapshots"):
            path.write_text(f"{text}\n", encoding="utf-8")
        assert essence(f"{text}\n") == essence(path.read_text(encoding="utf-8"))
        assert text.isascii()  # so that it survives any encoding of a log

    return check


def words_of(text):
    """Its lines without sizes, and without the rows that are too small to be the same on every machine."""
    lines = [line for line in text.splitlines() if not re.match(r" *[\d.]+ k?B  | *\d\.\d MB  ", line)]
    return sorted(re.sub(r"\s+", " ", re.sub(r"[\d.]+ [kMG]?B", "SIZE", line)).strip() for line in lines)


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_reads_as_saved(kind, assert_as_saved):
    assert_as_saved(kind, render_text(replayed(kind)))


@pytest.mark.linux_probes
@pytest.mark.parametrize("kind", QUESTIONS)
def test_an_answer_about_the_kernel_reads_as_saved(kind, start_kernel, assert_as_saved):
    pytest.importorskip("torch")
    kernel = start_kernel()
    kernel.run(FULL_KERNEL)
    *_, answer = map(kernel.run, QUESTIONS[kind])
    text = answer.displays[-1]["text/plain"]
    assert_as_saved(kind, text, lambda text: [line for line in words_of(text) if not is_remainder(line)])


def is_remainder(line):
    """Which of these are large enough to be shown depends on the allocator's past."""
    return line.startswith(("SIZE C heap", "SIZE free but not returned"))
