"""Which recipe fields do not go together, and why."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain

from edgecl.errors import InputError
from edgecl.methods.registry import BRANCHING, CHOOSERS, COMPARISONS
from edgecl.recipe.fields import BLOCKS, OWN_STORES, Recipe, Settings, Shape

WHITENED = ("reduced-resnet18", "compact", "compact-max", "resnet32")  # they start with 3x3 and BatchNorm
LONGEST_ENLARGED_SIDE = 1024


def offline_fields(chosen: Settings) -> list[str]:
    """Those that mean something only for a whole task."""
    comparison = COMPARISONS.get(chosen["method"])
    asks = {
        "method": chosen["method"] in (*OWN_STORES, "distill") or bool(comparison and comparison.offline),
        "select": chosen["select"] == "herding",
        "store": chosen["store"] == "composite",
        "epochs": chosen["epochs"] > 1,
        "oversample": chosen["oversample"] != "bos",
    }
    asks |= {name: chosen[name] for name in ("task_steps", "retrain", "count_prior")}
    return [f"{name} = {chosen[name]}" for name, asked in asks.items() if asked]


def _store_faults(recipe: Recipe, side: int) -> Iterator[str]:
    method, store = recipe.method, recipe.store
    if recipe.rehearses and not recipe.replay:
        yield f"method {method} needs replay of at least 1; finetune does without"
    if not recipe.rehearses and recipe.replay:
        yield f"method {method} keeps no buffer, so replay must be 0"
    if not recipe.rehearses and (recipe.condenses or recipe.retrain):
        yield f"method {method} keeps no buffer, so it has no composites and nothing to retrain on"
    if method in OWN_STORES and (store != OWN_STORES[method] or not recipe.retrain):
        yield f"method {method} retrains on store {OWN_STORES[method]}; leave store and retrain unset"
    if recipe.keeps_everything and (recipe.select != "random" or recipe.keep_per_class):
        yield "method joint keeps every image, so select and keep_per_class cannot be changed"
    if store == "composite" and recipe.select != "none":
        yield (
            f"select {recipe.select} picks among real images, and store composite keeps none; "
            "composite+raw and composite+jpeg keep both kinds"
        )
    if store != "composite" and recipe.select == "none":
        yield f"store {store} keeps real images, so select cannot be none"
    if store == "composite" and recipe.scenario == "domain":
        yield "a class is condensed once, and in the domain scenario every class returns"
    if recipe.condenses and side < 8:
        yield f"condensation needs images of at least 8x8, and these have a side of {side}"
    if recipe.condenses and recipe.start == "random" and not recipe.restarts:
        yield "with a random start and no restarts, composites would stay noise"
    if recipe.bits not in (32, 16, 8, 4):
        yield f"bits must be 32, 16, 8 or 4, not {recipe.bits}"


def _training_faults(recipe: Recipe, side: int) -> Iterator[str]:
    if recipe.retrain and recipe.method in ("ace", "distill", "dpncl"):
        yield f"retrain trains on the buffer alone, and method {recipe.method} needs new images too"
    if recipe.method == "dpncl" and recipe.prior:
        yield "method dpncl has a prior of its own, so prior must be off"
    if not recipe.offline and (asking := offline_fields(asdict(recipe))):
        yield f"{asking[0]} needs a whole task, so offline cannot be off"
    if recipe.task_steps and recipe.epochs > 1:
        yield "task_steps and epochs both say how long to train; set task_steps to 0, or leave epochs at 1"
    if recipe.task_steps and recipe.train_share < 1:
        yield "task_steps fixes how long to train, so train_share must be 1"
    if recipe.offline and recipe.batch + recipe.replay < 2:
        yield "an offline step needs at least 2 images"
    if recipe.crop >= side:
        yield f"crop {recipe.crop} must be less than the image's side, {side}"


def _frozen_faults(recipe: Recipe, longer_side: int) -> Iterator[str]:
    model, method, blocks = recipe.model, recipe.method, recipe.blocks or BLOCKS[recipe.model]
    if recipe.whiten and model not in WHITENED:
        yield f"whiten is for {', '.join(WHITENED)}"
    if recipe.pretrained and (model, recipe.width) != ("resnet18", 64):
        yield "pretrained weights are for resnet18 of width 64; leave model and width unset"
    if recipe.blocks and "resnet" not in model:
        yield f"blocks shortens a residual network, and {model} is none"
    if blocks > BLOCKS[model] or recipe.frozen > blocks:
        yield f"the network has {min(blocks, BLOCKS[model])} blocks, so blocks and frozen cannot be more"
    if recipe.enlarge * longer_side > LONGEST_ENLARGED_SIDE:
        yield f"enlarge {recipe.enlarge} would make a side longer than {LONGEST_ENLARGED_SIDE:,} pixels"
    if (recipe.frozen or recipe.pretrained) and (recipe.retrain or recipe.condenses):
        yield "frozen blocks and pretrained weights do not go with retraining or composites"
    if recipe.frozen and method in ("freeze", "distill", "dpncl"):
        yield f"method {method} needs the whole network, so frozen must be 0"
    if recipe.stores_latents and not recipe.frozen:
        yield "store latent keeps what the frozen blocks give, so frozen cannot be 0"
    if recipe.stores_latents and recipe.select == "ess":
        yield "select ess compares pixels, and store latent keeps none"
    if recipe.offline and not recipe.learns_pixels:
        yield "method slda and store latent see each image once, so they cannot be offline or have epochs"
    if method == "slda" and recipe.frozen != blocks:
        yield f"method slda learns the last layer alone, so frozen must be {blocks}"
    if method == "slda" and (recipe.average or recipe.prior or recipe.momentum or recipe.steps > 1):
        yield "method slda takes no SGD steps; leave average, prior, momentum and steps unset"


def _comparison_faults(recipe: Recipe) -> Iterator[str]:
    method, comparison = recipe.method, recipe.comparison
    named = f"method {method}" if comparison else f"select {recipe.select}"
    if comparison and recipe.scenario not in comparison.scenarios:
        suited = " or ".join(comparison.scenarios)
        yield f"method {method} is for the {suited} scenario, and not {recipe.scenario}: {comparison.because}"
    chooses = recipe.rehearses and recipe.select in CHOOSERS
    if (comparison or chooses) and (recipe.frozen or recipe.retrain or recipe.store not in ("raw", "jpeg")):
        yield f"{named} runs the whole network on real images: no frozen blocks, retraining or composites"
    if comparison and recipe.prior and method not in ("mir", "aser"):
        yield f"method {method} has a loss of its own, so prior must be off"
    if recipe.whiten and (recipe.compares_offline or method == "agem"):
        yield f"method {method} has an update of its own, so whiten must be off"
    if recipe.isolates and recipe.average:
        yield f"method {method} keeps each task's network as it was trained, so average must be 0"
    if method in (*BRANCHING, "cpg") and (recipe.pretrained or recipe.enlarge > 1):
        yield f"method {method} builds its own networks, so it has no pretrained weights or enlarging"
    if recipe.sync and method not in ("sync", "hat"):
        yield "sync is for the methods sync and hat"
    if recipe.sync and recipe.model == "convnet":
        yield "the Sync loss compares pooled features, and convnet has none"


def check(recipe: Recipe, input_shape: Shape) -> None:
    """Refuses the combinations that make no sense."""
    side, longer_side = sorted(input_shape[1:])
    faults = _frozen_faults(recipe, longer_side), _store_faults(recipe, side), _training_faults(recipe, side)
    for fault in chain(_comparison_faults(recipe), *faults):
        raise InputError(fault)
