"""From the few fields that a user sets to a whole recipe that makes sense."""

from math import ceil, prod
from typing import Any

from edgecl.methods.registry import CHOOSERS, COMPARISONS
from edgecl.recipe.fields import (
    AUTO,
    BLOCKS,
    DEFAULT_WIDTHS,
    OWN_STORES,
    Recipe,
    Settings,
    Shape,
    keeps_buffer,
)
from edgecl.recipe.refusals import LONGEST_ENLARGED_SIDE, WHITENED, check, offline_fields

PRETRAINED_SIDE = 96  # a network that learned on large photos sees little in a smaller one


def complete(settings: Settings, input_shape: Shape) -> Recipe:
    """The default recipe with `settings` in it. Some defaults follow from other fields."""
    pretrained, side = settings.get("pretrained", ""), min(input_shape[1:])
    model = settings.get("model", "resnet18" if pretrained else "reduced-resnet18")
    if model == AUTO:
        model = "resnet18" if pretrained else "compact-max" if side >= 8 else "mlp"
    blocks = settings.get("blocks") or BLOCKS[model]
    all_frozen = pretrained and settings.get("frozen", blocks) == blocks
    method = settings.get("method", "slda" if all_frozen and "store" not in settings else "replay")
    rehearses = keeps_buffer(method, settings.get("scenario", "class"))
    store = settings.get("store", OWN_STORES.get(method, "jpeg"))
    enlarge = min(ceil(PRETRAINED_SIDE / side), LONGEST_ENLARGED_SIDE // max(input_shape), 32)
    batch = settings.get("batch", 10)
    replay = settings.get("replay", batch if rehearses else 0)
    # A dense network does not share weights between positions, so moving the image only confuses it.
    convolutional = model != "mlp"
    full_rate = {
        "reduced-resnet18": 0.04,
        "compact": 0.1,
        "compact-max": 0.1,
        "mlp": min(0.05, 50 / prod(input_shape)),
    }.get(model, 0.02)
    frozen = pretrained or method == "slda" or store == "latent"
    select = {"composite": "none", "latent": "balanced"}.get(store, "random" if method == "joint" else "ess")
    defaults: dict[str, Any] = {
        "width": DEFAULT_WIDTHS[model],
        "method": method,
        "prior": "method" not in settings and method != "slda",  # a named method brings all of its losses
        "store": store,
        "quality": 35,
        "select": select,
        "batch": batch,
        "replay": replay,
        "replay_by": "example" if method == "joint" else "class",
        "steps": 1,
        "train_share": 1.0,
        "crop": side // 16 if convolutional else 0,
        "flip": convolutional,
        "learning_rate": float(f"{full_rate * min(1, (batch + replay) / 20) ** 0.75:.2g}"),
        "weight_decay": 5e-4,
        "average": 0 if method == "slda" else 3000,
        "momentum": 0.0,
        "keep_per_class": 0,
        "pretrained": pretrained,
        "frozen": blocks if frozen and method not in COMPARISONS else 0,
        "blocks": 0,
        "enlarge": enlarge if pretrained else 1,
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
    own = COMPARISONS[method].defaults if method in COMPARISONS else {}
    selector = CHOOSERS.get(settings.get("select", own.get("select", "")))
    defaults |= (selector.defaults if selector else {}) | own
    if settings.get("task_steps"):
        defaults["epochs"] = 1
    chosen = defaults | dict(settings) | {"model": model}
    offline = settings.get("offline", bool(offline_fields(chosen)))
    following = {
        "offline": offline,
        # These three were measured on streams alone. Jitter slows a residual network, and grey images.
        "tables": "standard" if offline else "flat",
        "jitter": 0.3 if model.startswith("compact") and not offline and input_shape[0] == 3 else 0.0,
        "whiten": model in WHITENED and not offline,
        "distill": 0.5 if offline else 0.0,  # the averaged weights, as a teacher, hold new classes back
        "base_epochs": chosen["epochs"] if chosen["epochs"] > 1 else 5,
        "base_rate": chosen["learning_rate"],
    }
    recipe = Recipe(**following | chosen)
    check(recipe, input_shape)
    return recipe
