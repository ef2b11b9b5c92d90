"""What each part of the default recipe is worth, and the figures behind both ladders, on validation images.

The streams and the buffer are cut down alike, so that a stored example is replayed about as often as in a
whole run with 300KB.
"""

from typing import Any

from bench.accuracy import final_accuracy
from bench.table import Case, Table, accuracy_grid

CHANGES: dict[str, dict[str, Any]] = {
    "`compact-max`": {},
    "mean pooling (`compact`)": {"model": "compact"},
    "no whitening": {"whiten": False},
    "jitter 0": {"jitter": 0},
    "jitter 0.3": {"jitter": 0.3},
    "standard JPEG tables": {"tables": "standard"},
    "raw store": {"store": "raw"},
    "no prior": {"prior": False},
    "no crop or flip": {"crop": 0, "flip": False},
    "no average": {"average": 0},
    "ESS, not `balanced`": {"select": "ess"},
}
STREAMS: dict[str, tuple[dict[str, Any], int]] = {
    "20,000 images": ({}, 2),
    "unbalanced": ({"camera": ["unbalanced"]}, 2),
    "Fashion-MNIST": ({"data": "fashion-mnist", "per_class": 1000}, 2),
    "500 images": ({"per_class": 50}, 3),
}
SHORT_STREAM: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "4 steps a batch": ({"steps": 4}, {}),
    "`rehearse()` after each task": ({}, {"rehearse": True}),
}
RUNGS: dict[str, dict[str, Any]] = {
    "width 16, 8 + 8": {},
    **{f"width {width}": {"width": width} for width in (4, 8, 12, 24, 32, 48)},
    **{f"8 + {replay}": {"replay": replay} for replay in (16, 32)},
    **{f"{batch} + {batch}": {"batch": batch} for batch in (1, 2, 4, 16)},
    "2 steps a batch": {"steps": 2},
    "4 steps a batch": {"steps": 4},
    "8 + 4, 2 steps a batch": {"replay": 4, "steps": 2},
    "width 48, 4 + 12": {"width": 48, "batch": 4, "replay": 12},
    "width 48, 2 steps a batch": {"width": 48, "steps": 2},
    "width 32, 8 + 24, 2 steps a batch": {"width": 32, "replay": 24, "steps": 2},
    "width 32, 4 steps a batch": {"width": 32, "steps": 4},
    "not averaged": {"average": 0},
    **{f"{share:.0%} trained on": {"train_share": share} for share in (0.5, 0.1)},
    "10% trained on, 4 + 4": {"train_share": 0.1, "batch": 4},
}


def on_validation(recipe: dict[str, Any], buffer: str = "100KB", **others: Any) -> dict[str, Any]:
    return {
        "recipe": {"model": "compact-max", "select": "balanced", **recipe},
        "limits": {"buffer": buffer},
        "validation": True,
        "per_class": 2000,
    } | others


def ablation_cases() -> list[Case]:
    cases = [
        Case(row, on_validation(change, **stream), seeds, column)
        for row, change in CHANGES.items()
        for column, (stream, seeds) in STREAMS.items()
        if row != ("jitter 0" if "data" in stream else "jitter 0.3")  # the default is 0 for grey images
    ]
    for row, (change, others) in SHORT_STREAM.items():
        for column, seeds in (("20,000 images", 1), ("500 images", 3)):
            settings = on_validation(change, **STREAMS[column][0], **others)
            cases.append(Case(row, settings, seeds, column))
    return cases


ABLATION = Table(
    "CIFAR-10, Fashion-MNIST: the default recipe with one part changed",
    ablation_cases(),
    final_accuracy,
    accuracy_grid,
)
LADDER = Table(
    "CIFAR-10: what width, replay, batch, steps, the average and the share trained on are worth",
    [
        Case(
            row,
            on_validation({"batch": 8, **change}),
            1 if "steps" in change or {"width"} < set(change) else 2,
            "accuracy",
        )
        for row, change in RUNGS.items()
    ],
    final_accuracy,
    accuracy_grid,
)
QUALITY = Table(
    "CIFAR-10: JPEG quality against the buffer's bytes",
    [
        Case(f"quality {quality}", on_validation({"quality": quality}, buffer), 2, buffer)
        for quality in (15, 35, 65)
        for buffer in ("20KB", "100KB", "1MB")
    ],
    final_accuracy,
    accuracy_grid,
)
