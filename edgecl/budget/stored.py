"""A saved learner's costs. Nothing is fitted again: a later ladder must not change a shipped learner."""

from typing import Any

from edgecl.budget.cost import Costs
from edgecl.budget.plans import StepPlan
from edgecl.buffer.capacity import BufferCapacity
from edgecl.buffer.codecs import make_codec
from edgecl.buffer.composites import stored_composition
from edgecl.models.networks import checked_shape, layers_of, stored_shape
from edgecl.recipe.fields import Recipe


def stored_costs(state: dict[str, dict[str, Any]]) -> Costs:
    own, recipe, capacity = state["learner"], Recipe(**state["recipe"]), None
    shape = checked_shape(own["input_shape"])
    layers = layers_of(recipe, shape, own["outputs"])
    if buffer := state.get("buffer"):
        header = buffer["packed"][: buffer["header_length"]].tobytes()
        codec = make_codec(recipe, stored_shape(recipe, shape), header)
        capacity = BufferCapacity(
            codec, buffer["capacity"], buffer["slots"], recipe.select, recipe.keeps_everything
        )
    composition = stored_composition(state["composites"]) if recipe.condenses else None
    return Costs(layers, recipe, StepPlan(**state["plan"]), capacity, composition)
