"""What each part of the default recipe is worth, and the order of the ladder. Both use validation images.

They run on `compact`, which is seventeen times cheaper than the reduced ResNet18.
"""

from typing import Any

from bench.accuracy import final_accuracy
from bench.table import Case, Table, accuracy_grid

CHANGES: dict[str, dict[str, Any]] = {
    "the default": {},
    "raw store": {"store": "raw"},
    "no prior": {"prior": False},
    "no crop or flip": {"crop": 0, "flip": False},
    "no average": {"average": 0},
    "balanced, not ESS": {"select": "balanced"},
    "JPEG quality 50": {"quality": 50},
    "crop of 4": {"crop": 4},
    "no weight decay": {"weight_decay": 0},
}
ECONOMIES: dict[str, dict[str, Any]] = {
    "averaged": {},
    "not averaged": {"average": 0},
    "averaged, 70% trained on": {"train_share": 0.7},
    "averaged, 10% trained on": {"train_share": 0.1},
}


def on_validation(recipe: dict[str, Any], per_class: int | None) -> dict[str, Any]:
    return {"recipe": {"model": "compact", **recipe}, "validation": True, "per_class": per_class}


ABLATION = Table(
    "CIFAR-10: the default recipe with one part changed",
    [
        Case(row, on_validation(change, per_class), seeds, column)
        for row, change in CHANGES.items()
        for column, per_class, seeds in (("45,000 images", None, 1), ("2,000 images", 200, 3))
    ],
    final_accuracy,
    accuracy_grid,
)
LADDER = Table(
    "CIFAR-10: the ladder's rungs, on 20,000 images",
    [
        Case(f"{batch} + {batch}", on_validation({"batch": batch, **change}, 2000), 2, column)
        for batch in (10, 4, 3, 2)
        for column, change in ECONOMIES.items()
    ],
    final_accuracy,
    accuracy_grid,
)
