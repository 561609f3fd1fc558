"""Diagnose real Lightning and transformers runs and a compiled model, each healthy and with a planted leak.

The models are tiny and built from configs, so nothing is downloaded. Exits with 1 where a diagnosis is wrong.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass

from harness import MEMLENS, Json, Kernel, cells, chosen_parts, report_faults

STEPS = 300  # long enough that a count which begins late has most of them
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

# Every run keeps this side statistic, which no backward pass visits, so each one that is not detached pins 1 MB.
COMMON = """
import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)

def entropy(logits):
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1).mean()
"""

LIGHTNING = """
import lightning

class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1000))
        self.entropies = []

    def training_step(self, batch):
        logits = self.net(batch[0])
        loss = nn.functional.cross_entropy(logits, batch[1])
        self.log("loss", loss)
        self.entropies.append(STATISTIC)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

data = torch.utils.data.TensorDataset(torch.randn(STEPS * 128, 16), torch.randint(1000, (STEPS * 128,)))
loader = torch.utils.data.DataLoader(data, batch_size=128)
model = Classifier()
trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
"""

TRANSFORMERS = """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

class TrackingTrainer(Trainer):
    def compute_loss(self, model, inputs, **_):
        outputs = model(**inputs)
        logits = outputs.logits
        self.entropies.append(STATISTIC)
        return outputs.loss

config = GPT2Config(vocab_size=1000, n_positions=32, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(1000, (STEPS * 4, 32))]
arguments = TrainingArguments(
    "output", num_train_epochs=1, per_device_train_batch_size=4, use_cpu=True, save_strategy="no", report_to=[]
)
trainer = TrackingTrainer(GPT2LMHeadModel(config), arguments, train_dataset=data)
trainer.entropies = []
"""

# The aot_eager backend traces as the default one does, and needs no C++ compiler.
COMPILED = """
model = torch.compile(nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1000)), backend="aot_eager")
opt = torch.optim.SGD(model.parameters(), lr=0.01)
inputs, targets = torch.randn(128, 16), torch.randint(1000, (128,))

def fit(steps, entropies):
    for _ in range(steps):
        logits = model(inputs)
        opt.zero_grad()
        nn.functional.cross_entropy(logits, targets).backward()
        opt.step()
        entropies.append(STATISTIC)

fit(2, [])
entropies = []
"""
COMPILATIONS = "__import__('torch._dynamo.utils')._dynamo.utils.counters['frames']['total']"


@dataclass(frozen=True)
class Run:
    setup: str
    cell: str


RUNS = {
    "lightning": Run(LIGHTNING, "trainer.fit(model, loader)"),
    "transformers": Run(TRANSFORMERS, "trainer.train()"),
    "compile": Run(COMPILED, "fit(STEPS, entropies)"),
}
VARIANTS = {  # what is stored, and what the report has to say
    "healthy": ("entropy(logits).item()", {"leak": False}),
    "leaking": (
        "entropy(logits)",
        {"leak": True, "cause": "graph", "holder": ["entropies"], "line": ["entropies.append("]},
    ),
}


def diagnose(run: Run, statistic: str, expect: Json) -> tuple[Json, dict[str, str]]:
    with Kernel(env=OFFLINE) as kernel:
        kernel.run(f"{MEMLENS.load}\nSTEPS = {STEPS}")
        kernel.run(COMMON + run.setup.replace("STATISTIC", statistic))
        compiled = kernel.value(COMPILATIONS)
        report = kernel.profile(run.cell)
        recompiled = kernel.value(COMPILATIONS) - compiled
    faults = report_faults(report, expect)
    if recompiled:
        faults["recompiled"] = f"{recompiled} frames"
    if not has_right_count(report):
        faults["iterations"] = f"got {report['iterations']}"
    return report, faults


def has_right_count(report: Json) -> bool:
    """A library's loop is found by sampling, so its count may begin late, and then has to say so."""
    if not report["counted_all"]:
        return 0.75 * STEPS <= report["iterations"] <= STEPS
    return report["iterations"] == STEPS


def main() -> int:
    wrong = False
    for name in chosen_parts(__doc__, RUNS):
        for variant, (statistic, expect) in VARIANTS.items():
            report, faults = diagnose(RUNS[name], statistic, expect)
            found = f"leak={report['leak']}, {report['cause']}, {report['iterations']} steps {cells.holder(report)}"
            print(f"{'FAIL' if faults else 'ok  '} {name}, {variant}: {found} {faults or ''}".rstrip(), flush=True)
            wrong |= bool(faults)
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
