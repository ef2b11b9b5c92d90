"""From a recipe's `backbone` to the networks that it may stand for, the most accurate first."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from edgecl.errors import InputError, checked_integer
from edgecl.models.backbones.files.inputs import probe_images
from edgecl.models.backbones.frozen import FrozenBackbone
from edgecl.models.backbones.network_file import ConvertedNetwork, open_network_file
from edgecl.models.backbones.quantise import quantise
from edgecl.models.backbones.shipped import DEFAULT_CUT, DEFAULT_INPUT, RANKED, SMALLEST_SIDE, shipped
from edgecl.models.backbones.timm import is_timm, read_timm
from edgecl.models.networks import checked_shape
from edgecl.recipe.backbone import (
    CHOICES,
    FEATURES,
    LARGEST_ENLARGEMENT,
    SHIPPED,
    BackboneRecipe,
    backbone_name,
)
from edgecl.recipe.fields import AUTO, Shape
from edgecl.support.files import blamed_on

MOST_FEATURES = 4096
SHAPE_ONLY_IMAGES = 8  # drawn ones, to quantise a network that photos will calibrate again


def backbone_choices(recipe: BackboneRecipe, shape: Any) -> Iterator[tuple[BackboneRecipe, FrozenBackbone]]:
    """Yields each backbone with the recipe that names it. With no `shape`, the input's size is chosen too."""
    named = replace(recipe, backbone=backbone_name(recipe.backbone), enlarge=1)
    if recipe.backbone == FEATURES:
        yield named, FrozenBackbone((_vector_length(shape),))
        return
    if shape is None and (side := recipe.backbone_side):
        shape = (3, side, side)
    for chosen, backbone in _networks(recipe, named, None if shape is None else checked_shape(shape)):
        channels, height, width = backbone.input_shape
        yield replace(chosen, backbone_side=height if (channels, height) == (3, width) else 0), backbone


def _networks(
    recipe: BackboneRecipe, named: BackboneRecipe, shape: Shape | None
) -> Iterator[tuple[BackboneRecipe, FrozenBackbone]]:
    if recipe.backbone in (AUTO, SHIPPED):
        for cut, own, factor in dict.fromkeys(_shipped_sizes(recipe, shape)):
            backbone = FrozenBackbone(own, shipped(cut, _enlarged_shape(own, factor)), factor)
            yield replace(named, backbone=SHIPPED, backbone_cut=cut, enlarge=factor), backbone
    elif recipe.is_file:
        path = Path(recipe.backbone).expanduser()
        yield named, _from_file(path, _last_change(path), shape, recipe)
    elif is_timm(recipe.backbone):
        own = shape or DEFAULT_INPUT
        for factor in _factors(recipe, own, DEFAULT_INPUT[1]):
            changed = _last_change(Path(recipe.backbone).expanduser() / "model.safetensors")
            yield replace(named, enlarge=factor), _from_timm(recipe.backbone, changed, own, factor)
    else:
        hint = "; name the folder that it is in" * recipe.backbone.endswith(".safetensors")
        raise InputError(f"backbone must be {CHOICES}, not {recipe.backbone!r}{hint}")


def _vector_length(shape: Any) -> int:
    if not isinstance(shape, tuple | list) or len(shape) != 1:
        raise InputError(
            "the backbone `features` needs the length of its vectors: input_shape=(N,), or --input N"
            + f", not {shape!r}" * (shape is not None)
        )
    return checked_integer("the number of features", shape[0], 1, MOST_FEATURES)


def _shipped_sizes(recipe: BackboneRecipe, shape: Shape | None) -> Iterator[tuple[str, Shape, int]]:
    """Yields a cut, the input's shape and its enlargement."""
    ranked = [(choice.cut, choice.side) for choice in RANKED]
    for cut, side in ranked if recipe.backbone == AUTO else [(DEFAULT_CUT, DEFAULT_INPUT[1])]:
        own = shape or (3, side, side)
        factors = _factors(recipe, own, side)
        for factor in factors[:1] if recipe.backbone == AUTO else factors:
            yield recipe.backbone_cut or cut, own, factor


def _factors(recipe: BackboneRecipe, shape: Shape, side: int) -> list[int]:
    """The enlargements to try, largest first. A pretrained network sees little in a small image."""
    least = min(-(-SMALLEST_SIDE // min(shape[1:])), LARGEST_ENLARGEMENT)
    most = max(least, min(side // max(shape[1:]), LARGEST_ENLARGEMENT))
    return [recipe.enlarge] if recipe.enlarge else [*range(most, least - 1, -1)]


def _enlarged_shape(shape: Shape, factor: int) -> Shape:
    return shape[0], shape[1] * factor, shape[2] * factor


def _last_change(path: Path) -> tuple[int, ...]:
    """What tells a cached network from one that has been saved over it."""
    with blamed_on(path):
        found = path.stat() if path.exists() else None
    return (found.st_ino, found.st_size, found.st_mtime_ns) if found else ()


@lru_cache(maxsize=2)
def _from_file(path: Path, changed: object, shape: Shape | None, recipe: BackboneRecipe) -> FrozenBackbone:
    how = (recipe.backbone_scaling or None, recipe.backbone_tensor or None)
    network = open_network_file(path, shape, *how)
    wants_photos = isinstance(network, ConvertedNetwork) and network.wants_photos
    again = partial(open_network_file, path.resolve(), network.input_shape, *how) if wants_photos else None
    return FrozenBackbone(network.input_shape, network, 1, network.notes, again)


@lru_cache(maxsize=2)
def _from_timm(source: str, changed: object, shape: Shape, factor: int) -> FrozenBackbone:
    exact = read_timm(source, _enlarged_shape(shape, factor))
    with blamed_on(source):
        network = quantise(exact, probe_images(exact.input_shape, SHAPE_ONLY_IMAGES))
    return FrozenBackbone(shape, network, factor, (), partial(quantise, exact))
