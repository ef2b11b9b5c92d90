"""One run as plain data, which any process can carry out if it is given the data set."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgecl.budget.limits import Limits
from edgecl.data.dataset import Dataset
from edgecl.data.streams import make_scenario
from edgecl.evaluation.report import make_report
from edgecl.evaluation.run import NEVER, Deadline, run_tasks
from edgecl.learner.learner import Learner
from edgecl.support.files import weights_name

Figures = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    recipe: dict[str, Any]  # fitted to the limits
    limits: Limits
    classes: int
    stream: dict[str, Any]  # the arguments of `make_scenario`, with the seed
    rehearse: bool
    engine: str
    pretrained: bytes = field(
        default=b"", repr=False
    )  # the file that the recipe names, for a process that cannot read it


def run_trial(trial: Trial, data: Dataset, deadline: Deadline = NEVER) -> Figures:
    scenario, recipe = make_scenario(data, **trial.stream), dict(trial.recipe)
    with tempfile.TemporaryDirectory() as folder:
        if trial.pretrained:
            recipe["pretrained"] = Path(folder, weights_name(recipe["pretrained"]))
            recipe["pretrained"].write_bytes(trial.pretrained)
        learner = Learner(
            data.shape,
            trial.classes,
            trial.stream["seed"],
            limits=trial.limits,
            recipe=recipe,
            engine=trial.engine,
        )
    stages = run_tasks(learner, scenario, rehearse=trial.rehearse, deadline=deadline)
    report = make_report(learner, scenario, stages, trial.classes, {})
    used = report["used"]
    return {
        **report["metrics"],
        "ram_bytes": used["ram_bytes"],
        "buffer_bytes": used["buffer_bits"] // 8,
        "macs_per_image": used["macs_per_image"],
        "learn_seconds": report["timing"]["learn_seconds"],
    }
