"""The work on a whole task, which unlike a stream's depends on the task's size and on what came before."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil

from edgecl.budget.cost import SHARE_STEPS, Costs
from edgecl.budget.units import COUNTS, show
from edgecl.errors import DoesNotFit


@dataclass(frozen=True)
class TaskSize:
    images: int
    classes: int  # in the task
    earlier_images: int
    earlier_classes: int
    stored: int  # examples in the buffer when the task begins
    base: bool = False


@dataclass(frozen=True)
class TaskPlan:
    batches: int
    new: int  # images in each
    replayed: int
    condenses: bool
    macs: int  # an upper bound, for all of it


def plan_task(costs: Costs, size: TaskSize) -> TaskPlan:
    recipe = costs.recipe
    total = recipe.batch + recipe.replay
    replayed = total if recipe.retrain else _replayed(costs, size)
    new = total - replayed
    if recipe.task_steps:
        batches = recipe.task_steps
    else:
        epochs = recipe.base_epochs if size.base else recipe.epochs
        share = SHARE_STEPS if size.base else round(recipe.train_share * SHARE_STEPS)
        images, each = (size.images + size.earlier_images, total) if recipe.retrain else (size.images, new)
        batches = max(1, epochs * images * share // (each * SHARE_STEPS))
    macs = batches * costs.batch_macs(new, replayed, recoded=new)
    condenses = costs.condensation is not None and (size.base or costs.sizing is None)
    if costs.condensation and condenses:
        macs += (
            costs.condensation.macs(first=not size.stored) + (size.classes - 1) * costs.condensation.macs()
        )
    else:
        macs += size.images * costs.upkeep_macs
    return TaskPlan(batches, new, replayed, condenses, macs)


def _replayed(costs: Costs, size: TaskSize) -> int:
    """Stored images in a step: in proportion to the examples, as the recipe has it, or to the classes."""
    recipe = costs.recipe
    total = recipe.batch + recipe.replay
    if not size.stored:
        return 0
    share = {
        "noos": size.stored / (size.stored + size.images),
        "bos": recipe.replay / total,
        "cos": size.earlier_classes / (size.earlier_classes + size.classes),
    }[recipe.oversample]
    return min(max(round(total * share), 1), total - 1)


def check_macs(costs: Costs, sizes: Iterable[TaskSize], limit: int | None, credit: int = 0) -> None:
    """Refuses tasks that, one after another, would at some point have to borrow."""
    needed, macs, images = 0, -credit, 0
    for size in sizes:
        if not size.base:
            macs, images = macs + plan_task(costs, size).macs, images + size.images
            needed = max(needed, ceil(macs / images))
    if limit is not None and needed > limit:
        raise DoesNotFit(
            f"for tasks of this size the recipe needs at least {show(needed, COUNTS, round_up=True)} MACs an "
            f"image ({needed:,}; the limit is {show(limit, COUNTS)})",
            {"macs": needed},
        )
