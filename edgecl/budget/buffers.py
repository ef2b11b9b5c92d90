"""Sharing the buffer limit out between exemplars and composites."""

from dataclasses import replace
from math import ceil, prod

from edgecl.budget.limits import Limits
from edgecl.budget.units import DECIMAL, show
from edgecl.buffer.codecs import make_codec
from edgecl.buffer.composites import Composition, compose
from edgecl.buffer.quantise import packed_length
from edgecl.buffer.sizing import LARGEST_BUFFER_BYTES, Sizing, size_buffer, smallest_buffer
from edgecl.errors import DoesNotFit, InputError
from edgecl.recipe import Recipe, Shape


def plan_buffer(
    recipe: Recipe, shape: Shape, classes: int, limits: Limits
) -> tuple[Sizing | None, Composition | None]:
    """Each condensed class gets the limit over `classes`, and exemplars get all that composites leave."""
    if not recipe.rehearses:
        return None, None
    codec = make_codec(recipe, shape)
    if recipe.method == "joint":
        return Sizing(codec, 0, 0, recipe.select, unlimited=True), None
    if limits.buffer_examples == 0:
        raise DoesNotFit("buffer_examples must be at least 1; finetune needs none", {"buffer_examples": 1})
    composition = None
    if recipe.condenses:
        composition = _composition(recipe, shape, classes, limits)
        if recipe.store == "composite":
            return None, composition
    smallest = smallest_buffer(codec, classes)
    if limits.buffer_bytes is not None and limits.buffer_bytes < smallest:
        raise _too_small(
            f"one {recipe.store.removeprefix('composite+')} example", smallest, limits.buffer_bytes
        )
    return Sizing(
        codec, *size_buffer(codec, limits.buffer_bytes, limits.buffer_examples), recipe.select
    ), composition


def _composition(recipe: Recipe, shape: Shape, classes: int, limits: Limits) -> Composition:
    if limits.buffer_examples is not None or limits.buffer_bytes is None:
        raise InputError(
            "composites are budgeted in bytes, so give buffer and not buffer_examples; "
            f"one component of the image's size takes {packed_length(1, prod(shape), recipe.bits):,} bytes"
        )
    composition = compose(recipe, shape, classes, min(limits.buffer_bytes, LARGEST_BUFFER_BYTES))
    if composition.capacity > limits.buffer_bytes:
        needed = composition.capacity
        while (
            larger := compose(recipe, shape, classes, needed).capacity
        ) > needed:  # components grow with it
            needed = larger
        raise _too_small(f"one component for each of {classes} classes", needed, limits.buffer_bytes)
    return composition


def beside_composites(sizing: Sizing, composition: Composition, base_classes: int) -> Sizing:
    """What is left for exemplars, once this many classes are condensed."""
    taken, smallest = (
        base_classes * composition.record_bytes,
        smallest_buffer(sizing.codec, composition.classes),
    )
    if sizing.capacity - taken < smallest:
        if base_classes >= composition.classes:
            what = f"composites of all {composition.classes} classes leave no room for a later one"
            raise DoesNotFit(f"{what}; raise max_classes", {"max_classes": base_classes + 1})
        # A larger buffer has larger composites too, but they never take more than their classes' share.
        needed = ceil(smallest * composition.classes / (composition.classes - base_classes))
        raise _too_small(f"one example beside {base_classes} condensed classes", needed, sizing.capacity)
    return replace(sizing, capacity=sizing.capacity - taken)


def _too_small(what: str, smallest: int, limit: int) -> DoesNotFit:
    return DoesNotFit(
        f"{what} needs a buffer of at least {show(smallest, DECIMAL, round_up=True)} ({smallest:,} bytes), "
        f"and the limit is {show(limit, DECIMAL)}",
        {"buffer": smallest},
    )
