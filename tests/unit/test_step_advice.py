"""The advice on a step is in its framework's words, and fits its device."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from jupyter_memlens._platform.probes.devices import can_expand_segments, has_bfloat16, read_pinned
from jupyter_memlens._recording.readings import Pool
from jupyter_memlens._recording.steps import StepMoment, StepParts
from jupyter_memlens._step.analysis.savings import find_savings
from jupyter_memlens._step.analysis.step_sizes import largest_batch, longest_sequence

LAYERS = [f"layers.{index}" for index in range(4)]
STEP = StepParts(
    "cuda:0",
    [StepMoment("forward", None, 0, 0, 800_000, 0, narrowed=300_000)],
    parameters=10_000,
    gradients=10_000,
    activations=800_000,
    weights_to_narrow=10_000,
    modules=dict.fromkeys(LAYERS, 200_000),
    module_inputs=dict.fromkeys(LAYERS, 1000),
    batch_size=8,
    sequence_length=512,
    capacity=2_000_000,
)


def advice_on(parts):
    return {saving.kind: saving.advice for saving in find_savings(parts)}


@pytest.mark.parametrize(
    ("framework", "kind", "words"),
    [
        ("Trainer", "checkpointing", "TrainingArguments(gradient_checkpointing=True)"),
        ("Trainer", "batch", "per_device_train_batch_size=4"),
        ("Trainer", "precision", "TrainingArguments(bf16=True)"),
        ("Trainer", "sequence-length", "max_length=256"),
        ("Lightning", "batch", "`accumulate_grad_batches` by 2"),
        ("Lightning", "precision", 'precision="bf16-mixed"'),
        ("transformers", "checkpointing", "model.gradient_checkpointing_enable("),
        ("torch", "checkpointing", "each of `layers.0` to `layers.3`"),
    ],
)
def test_advice_names_the_frameworks_own_setting(framework, kind, words):
    assert words in advice_on(replace(STEP, framework=framework))[kind]


@pytest.mark.parametrize(
    ("framework", "words"), [("torch", "GradScaler"), ("Trainer", "fp16=True"), ("Lightning", '"16-mixed"')]
)
def test_a_card_without_bfloat16_is_advised_float16(framework, words):
    advice = advice_on(replace(STEP, framework=framework, has_bfloat16=False))["precision"]
    assert words in advice
    assert "torch.bfloat16" not in advice


def test_attention_scores_shorten_the_sequence_that_fits_and_not_the_batch():
    eager = replace(STEP, moments=[STEP.moments[0]._replace(squared=600_000)])
    assert largest_batch(eager) == largest_batch(STEP)
    assert 512 < longest_sequence(eager) < 0.8 * longest_sequence(STEP)


def torch_with(monkeypatch, hip=None, **cuda):
    torch = SimpleNamespace(version=SimpleNamespace(hip=hip), cuda=SimpleNamespace(**cuda))
    monkeypatch.setitem(sys.modules, "torch", torch)


@pytest.mark.parametrize(("major", "expected"), [(7, False), (8, True)])
def test_bfloat16_begins_with_sm80(monkeypatch, major, expected):
    torch_with(monkeypatch, get_device_properties=lambda index: SimpleNamespace(major=major))
    assert has_bfloat16("cuda:1") is expected


@pytest.mark.parametrize(
    ("platform", "hip", "setting", "expected"),
    [
        ("linux", None, "max_split_size_mb:128", True),
        ("win32", None, "", False),
        ("linux", "6.2", "", False),
        ("linux", None, "max_split_size_mb:128, expandable_segments: True", False),
        ("linux", None, "backend:cudaMallocAsync", False),
    ],
)
def test_expandable_segments_only_where_it_works_and_is_off(monkeypatch, platform, hip, setting, expected):
    torch_with(monkeypatch, hip)
    monkeypatch.setattr("sys.platform", platform)
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", setting)
    assert can_expand_segments("cuda:0") is expected


@pytest.mark.parametrize("names", [("active_bytes", "allocated_bytes"), ("allocated_bytes", "reserved_bytes")])
def test_the_pinned_cache_is_read_under_either_set_of_names(monkeypatch, names):
    stats = {name: {"current": size} for name, size in zip(names, (30, 100), strict=True)}
    torch_with(monkeypatch, host_memory_stats_as_nested_dict=lambda: stats)
    assert read_pinned() == Pool(30, 70)
