"""torchmetrics: metrics that keep every prediction."""

from __future__ import annotations

from jupyter_memlens._libraries.library import Library, Remedy

_CURVES = tuple(f"torchmetrics.{task}PrecisionRecallCurve" for task in ("Binary", "Multiclass", "Multilabel"))

LIBRARY = Library(
    "torchmetrics",
    wholes=("torchmetrics.Metric",),
    remedies=(
        Remedy(
            "This metric keeps every prediction, to draw an exact curve. Make it with `thresholds=200`, which takes "
            "a fixed amount of memory and gives a close result, and call `metric.reset()` after each epoch.",
            through=tuple(
                f"torchmetrics.{task}PrecisionRecallCurve" for task in ("Binary", "Multiclass", "Multilabel")
            ),
        ),
        Remedy(
            "This metric keeps all that it was given since its last reset. Call `metric.reset()` after each "
            "`metric.compute()`.",
            through=("torchmetrics.Metric",),
        ),
    ),
)
