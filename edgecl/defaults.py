"""From the few fields that a user sets to a whole recipe that makes sense."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from math import prod
from typing import Any

from edgecl.errors import InputError
from edgecl.recipe import DEFAULT_WIDTHS, OWN_STORES, WITHOUT_BUFFER, Recipe, Settings, Shape


def complete(settings: Settings, input_shape: Shape) -> Recipe:
    """The default recipe with `settings` in it. Some defaults follow from other fields."""
    model = settings.get("model", "reduced-resnet18")
    method = settings.get("method", "replay")
    rehearses = method not in WITHOUT_BUFFER
    store = settings.get("store", OWN_STORES.get(method, "jpeg"))
    batch = settings.get("batch", 10)
    replay = settings.get("replay", batch if rehearses else 0)
    # A dense network does not share weights between positions, so moving the image only confuses it.
    convolutional = model != "mlp"
    full_rate = {"reduced-resnet18": 0.04, "compact": 0.1, "mlp": min(0.05, 50 / prod(input_shape))}.get(
        model, 0.02
    )
    defaults: dict[str, Any] = {
        "model": model,
        "width": DEFAULT_WIDTHS[model],
        "method": "replay",
        "prior": "method" not in settings,  # a named method brings all of its losses
        "store": store,
        "quality": 35,
        "select": "none" if store == "composite" else "random" if method == "joint" else "ess",
        "batch": batch,
        "replay": replay,
        "replay_by": "example" if method == "joint" else "class",
        "steps": 1,
        "train_share": 1.0,
        "crop": min(input_shape[1:]) // 16 if convolutional else 0,
        "flip": convolutional,
        "learning_rate": float(f"{full_rate * min(1, (batch + replay) / 20) ** 0.75:.2g}"),
        "weight_decay": 5e-4,
        "average": 3000,
        "momentum": 0.0,
        "keep_per_class": 0,
        "scenario": "class",
        "epochs": 1,
        "task_steps": 500 if method in ("ccmcl", "dcgm") and "epochs" not in settings else 0,
        "drop_at": 0.7,
        "oversample": "bos",
        "retrain": method in OWN_STORES,
        "precision_cap": 3.0,
        "count_prior": False,
        "bits": 4,
        "component_size": 0.0,
        "examples_per_component": 4,
        "start": "real",
        "restarts": 6,
        "proxy_steps": 10,
        "matches": 1,
        "real_batch": 64,
        "proxy_width": 16,
        "condense_rate": 0.01,
    }
    chosen = defaults | dict(settings)
    offline = settings.get("offline", bool(_offline_fields(chosen)))
    following = {
        "offline": offline,
        "distill": 0.5 if offline else 0.0,  # the averaged weights, as a teacher, hold new classes back
        "base_epochs": chosen["epochs"] if chosen["epochs"] > 1 else 5,
        "base_rate": chosen["learning_rate"],
    }
    recipe = Recipe(**following | chosen)
    check(recipe, input_shape)
    return recipe


def _offline_fields(chosen: Settings) -> list[str]:
    """Those that mean something only for a whole task."""
    asks = {
        "method": chosen["method"] in (*OWN_STORES, "distill"),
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
    if not recipe.offline and (asking := _offline_fields(asdict(recipe))):
        yield f"{asking[0]} needs a whole task, so offline cannot be off"
    if recipe.task_steps and recipe.epochs > 1:
        yield "task_steps and epochs both say how long to train; set task_steps to 0, or leave epochs at 1"
    if recipe.task_steps and recipe.train_share < 1:
        yield "task_steps fixes how long to train, so train_share must be 1"
    if recipe.offline and recipe.batch + recipe.replay < 2:
        yield "an offline step needs at least 2 images"
    if recipe.crop >= side:
        yield f"crop {recipe.crop} must be less than the image's side, {side}"


def check(recipe: Recipe, input_shape: Shape) -> None:
    """Refuses the combinations that make no sense."""
    side = min(input_shape[1:])
    for fault in chain(_store_faults(recipe, side), _training_faults(recipe, side)):
        raise InputError(fault)
