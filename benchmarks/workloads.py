"""Healthy runs of real frameworks, small enough for the profiler's share to show."""

from __future__ import annotations

from typing import NamedTuple


class Workload(NamedTuple):
    setup: str
    cell: str


_LIGHTNING = """
import lightning, torchmetrics
data = torch.utils.data.TensorDataset(torch.randn(6400, 64), torch.randint(100, (6400,)))
loader = torch.utils.data.DataLoader(data, batch_size=64)
class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 100))
        self.accuracy = torchmetrics.Accuracy(task="multiclass", num_classes=100)
    def training_step(self, batch, index):
        logits = self.net(batch[0])
        self.log("accuracy", self.accuracy(logits, batch[1]))
        return nn.functional.cross_entropy(logits, batch[1])
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
"""
_TRANSFORMERS = """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(2000, (1200, 32))]
config = GPT2Config(vocab_size=2000, n_positions=32, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
arguments = TrainingArguments("out", use_cpu=True, report_to=[], num_train_epochs=2, save_strategy="no")
"""
_SEARCH = """
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV
X = np.random.rand(6000, 100)
grid = {"max_depth": range(2, 10), "min_samples_leaf": [1, 2, 4]}
"""

FRAMEWORKS = {
    "Lightning": Workload(
        _LIGHTNING,
        "lightning.Trainer(max_epochs=10, logger=False, enable_checkpointing=False).fit(Classifier(), loader)",
    ),
    "transformers `Trainer`": Workload(
        _TRANSFORMERS, "Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows).train();"
    ),
    "stable-baselines3": Workload(
        "from stable_baselines3 import PPO", "PPO('MlpPolicy', 'CartPole-v1', n_steps=256, n_epochs=2).learn(7680);"
    ),
    "`GridSearchCV`": Workload(
        _SEARCH, "GridSearchCV(RandomForestClassifier(10, max_samples=500), grid).fit(X, X[:, 0] > 0.5);"
    ),
}
