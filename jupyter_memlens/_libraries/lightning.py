"""Lightning: the predictions that a Trainer collects, and the outputs that a module saves for the epoch's end."""

from __future__ import annotations

from jupyter_memlens._libraries.library import Library, Remedy

LIBRARY = Library(
    "Lightning",
    remedies=(
        Remedy(
            "`trainer.predict()` collects the output of every batch. Pass `return_predictions=False`, and save each "
            "batch in `predict_step` or with a `BasePredictionWriter` callback.",
            through=("._predictions",),
        ),
        Remedy(
            "Lightning does not empty a list that your module fills. If it is for the end of the epoch, call "
            "`.clear()` on it in `on_validation_epoch_end` or `on_train_epoch_end`. To get the epoch's mean with no "
            "list, use `self.log(name, value, on_epoch=True)`.",
            through=("lightning.LightningModule", "pytorch_lightning.LightningModule"),
            keeps=("builtins.list",),
        ),
    ),
)
