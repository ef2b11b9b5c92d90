"""Making and reading a state without PyTorch, for the recipes that the C library runs."""

from dataclasses import replace

import numpy as np

from edgecl.budget.cost import Costs
from edgecl.budget.limits import MacBudget
from edgecl.buffer.memory import Memory
from edgecl.models.weights import HEAD, initial_arrays
from edgecl.models.whitening import whiten_initial_weights
from edgecl.recipe.fields import Recipe
from edgecl.support.generator import Generator
from edgecl.support.state import State


def prior_name(recipe: Recipe) -> str:
    """What the state calls the loss's value for each class."""
    return "ages" if recipe.is_steady else "shares"


def initial_state(costs: Costs, seed: int) -> State:
    """The state of a learner that has seen nothing. It is the same as a new PyTorch engine's."""
    recipe, weights = costs.recipe, initial_arrays(costs.layers, seed)
    if costs.whitened:
        whiten_initial_weights(costs.whitened, weights[f"{costs.whitened.name}.weight"])
    channels, height, width = costs.layers[0].input_shape
    state: State = {
        **{part: Generator(seed, part).state_dict() for part in ("replay", "augment", "order")},
        "weights": weights,
        "loss": {prior_name(recipe): np.zeros(costs.outputs, np.float32)} if recipe.prior else {},
        "ledger": MacBudget().state_dict(),
        "trainer": {"images_trained": 0, "task_starts": []},
        "learner": {
            "classes": [],
            "images_received": 0,
            "base_macs": 0,
            "waiting_images": np.zeros((0, height, width, channels), np.uint8),
            "waiting_outputs": [],
        },
    }
    if recipe.average:
        learning = (layer.trained | layer.statistics for layer in costs.layers if not layer.frozen)
        state["average"] = {name: weights[name] for own in learning for name in own}
        state["average"]["images_since_new_class"] = 0
    memory = Memory(costs.capacity, costs.composition, seed)
    parts = {"buffer": memory.exemplars, "composites": memory.composites}
    return state | {name: part.state_dict() for name, part in parts.items() if part is not None}


def memory_in(state: State, costs: Costs) -> Memory:
    """The state's buffer, to be read only: it has none of a selection's caches."""
    memory = Memory(
        costs.capacity and replace(costs.capacity, select="random", finds_copies=False),
        costs.composition,
        seed=0,
    )
    for name, part in (("buffer", memory.exemplars), ("composites", memory.composites)):
        if part is not None:
            part.load_state_dict(state[name])
    return memory


def with_outputs(state: State, outputs: int) -> State:
    """A copy of the state whose last layer has this many outputs. The new ones have weights of zero."""
    grown = {part: dict(entries) for part, entries in state.items()}
    for entries in (grown[part] for part in ("weights", "average", "loss") if part in grown):
        for name in entries.keys() & {*HEAD, "shares", "ages"}:
            rows = entries[name]
            entries[name] = np.concatenate(
                [rows, np.zeros((outputs - len(rows), *rows.shape[1:]), rows.dtype)]
            )
    grown["learner"]["outputs"] = outputs
    return grown
