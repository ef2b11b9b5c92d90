"""Starting from a pretrained network or a base phase, beside training from scratch."""

import json
import tempfile
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import edgecl
from bench.accuracy import dataset, final_accuracy, scores
from bench.table import Case, Figures, Measured, Table, accuracy_grid
from edgecl.budget.units import BINARY, COUNTS, show
from edgecl.data.streams import make_scenario

RESNET18 = {"pretrained": "timm/resnet18.a1_in1k"}
COUNTS_A_CLASS = (10, 50, 500)
STARTS: dict[str, dict[str, Any]] = {
    "from scratch, `compact-max`": {"recipe": {"model": "compact-max"}},
    "from scratch, rehearsed": {"recipe": {"model": "compact-max"}, "rehearse": True},
    "pretrained, `slda`": {"recipe": RESNET18},
    "pretrained, `slda`, 6 blocks at 64x64": {"recipe": RESNET18 | {"blocks": 6, "enlarge": 2}},
    "the same, last layer on latents, rehearsed": {
        "recipe": RESNET18 | {"blocks": 6, "enlarge": 2, "store": "latent"},
        "rehearse": True,
    },
}
BASE_CLASSES, BASE_IMAGES_A_CLASS = 5, 2000
AFTER_THE_BASE: dict[str, dict[str, Any]] = {
    "nothing frozen, rehearsed": {},
    "2 blocks frozen, JPEG, rehearsed": {"frozen": 2},
    "3 blocks frozen, latents, rehearsed": {"frozen": 3, "store": "latent"},
    "`slda`": {"method": "slda"},
}


@cache
def _shipped(path: Path, recipe: str, seed: int) -> bytes:
    """The state after the base phase, which a row's cells share."""
    data = dataset(path)
    base = make_scenario(data, base_classes=BASE_CLASSES, per_class=BASE_IMAGES_A_CLASS, seed=seed).tasks[0]
    learner = edgecl.Learner(data.shape, len(data.classes), seed, recipe=json.loads(recipe))
    learner.learn_task(base.train.images, base.train.labels, base=True)
    return learner.view.encoded()


def after_a_base_phase(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    """Teaches the other classes one at a time after the base phase, and scores all."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "base.ecl").write_bytes(_shipped(path, json.dumps(settings["recipe"]), seed))
        learner = edgecl.load(Path(folder, "base.ecl"))
    tasks = make_scenario(
        dataset(path), base_classes=BASE_CLASSES, per_class=settings["per_class"], seed=seed
    ).tasks
    for task in tasks[1:]:
        learner.learn(task.train.images, task.train.labels)
        learner.flush()
        learner.rehearse(settings["rehearsed_steps"])
    return scores(learner, tasks)


def with_costs(measured: Measured) -> list[list[str]]:
    """The accuracy grid, with the RAM and MACs of each row's last cell."""
    costs = {
        case.row: [
            show(runs[0]["ram_bytes"], BINARY),
            show(fmean(run["macs_per_image"] for run in runs), COUNTS),
        ]
        for case, runs in measured
        if runs
    }
    header, *rows = accuracy_grid(measured)
    return [[*header, "RAM", "MACs an image"], *(row + costs.get(row[0], ["", ""]) for row in rows)]


FEW = Table(
    "CIFAR-10: 10, 50 and 500 images a class, from scratch and from ImageNet; downloads 47MB",
    [
        Case(row, start | {"per_class": count, "test_per_class": 200}, 1, f"{count} a class")
        for row, start in STARTS.items()
        for count in COUNTS_A_CLASS
    ],
    final_accuracy,
    with_costs,
)
BASE = Table(
    "CIFAR-10: five new classes of 10, 50 and 500 images, after a base phase on the other five",
    [
        Case(
            row,
            {
                "recipe": {"model": "compact-max", "base_epochs": 3} | recipe,
                "per_class": count,
                "rehearsed_steps": 100,
            },
            column=f"{count} a class",
        )
        for row, recipe in AFTER_THE_BASE.items()
        for count in COUNTS_A_CLASS
    ],
    after_a_base_phase,
    with_costs,
)
SIZES = Table(
    "CIFAR-10: how much of a pretrained ResNet18 is worth keeping, and at what size of image",
    [
        Case(
            f"{blocks} blocks at {32 * enlarge}x{32 * enlarge}",
            {
                "recipe": RESNET18 | {"blocks": blocks, "enlarge": enlarge},
                "validation": True,
                "per_class": 50,
                "test_per_class": 100,
            },
            column="accuracy",
        )
        for blocks, enlarge in ((8, 4), (8, 3), (8, 2), (6, 3), (6, 2), (6, 1), (4, 2), (4, 1), (2, 1))
    ],
    final_accuracy,
    with_costs,
)
