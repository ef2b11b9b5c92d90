"""From a command line to its data and a new learner, with a backbone or without."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from edgecl.budget.backbone import BackbonePlan
from edgecl.budget.backbone_request import BackboneRequest
from edgecl.cli.reading import outlined, source_of
from edgecl.cli.request import AnyRequest, chosen_shape, make_request, read_data, stated_limits
from edgecl.data.dataset import Dataset
from edgecl.data.read import ANY_VECTORS, holds_photos
from edgecl.errors import DoesNotFit
from edgecl.learner.backbone import BackboneLearner
from edgecl.learner.backbone_view import BackboneView
from edgecl.learner.engines import head_engine_named
from edgecl.learner.learner import Learner, learner_around
from edgecl.models.backbones.choices import backbone_choices
from edgecl.recipe.backbone import FEATURES, backbone_recipe, uses_backbone
from edgecl.recipe.fields import DEFAULT_SHAPE, Settings

USUAL_CLASSES = 20  # until the data is read
FEW_PHOTOS = 200  # a class


def read_and_request(
    options: Namespace,
    settings: Settings,
    check: Callable[[Dataset, AnyRequest], object],
    spare_classes: int = 0,
    in_c: bool = False,
) -> tuple[Dataset, AnyRequest]:
    """Reads the data at the size that the recipe takes, and gives the request for its classes.

    Before any photo is decoded, `check` is given the data's outline, to refuse what does not fit.
    """
    if asked := outline_and_request(options, settings, spare_classes, in_c):
        outline, request = asked
        check(outline, request)
        shape = _likely_shape(request) if isinstance(request, BackboneRequest) else request.shape
        data = read_data(options, shape, options.seed or 0)
        if data.classes == outline.classes:  # --skip-bad may have left one out
            return data, request
    if uses_backbone(settings):
        return read_for_backbone(
            options, settings, partial(read_data, options, seed=options.seed or 0), spare_classes
        )
    data = read_data(options, chosen_shape(options), options.seed or 0)
    classes = options.max_classes or len(data.classes) + spare_classes
    return data, make_request(options, settings, data.shape, classes, in_c)


def outline_and_request(
    options: Namespace, settings: Settings, spare_classes: int = 0, in_c: bool = False
) -> tuple[Dataset, AnyRequest] | None:
    """For photos, their outline and the request that they will come to; None for arrays."""
    with_backbone = uses_backbone(settings)
    if with_backbone and backbone_recipe(settings).backbone == FEATURES:
        return None
    # The shape only bounds the number of photos, which is checked again once a backbone is chosen.
    if not (outline := outlined(options, DEFAULT_SHAPE if with_backbone else chosen_shape(options))):
        return None
    classes = options.max_classes or len(outline.classes) + spare_classes
    if with_backbone:
        return outline, BackboneRequest(settings, options.input, classes, **stated_limits(options))
    return outline, make_request(options, settings, chosen_shape(options), classes, in_c)


def read_for_backbone(
    options: Namespace, settings: Settings, read: Callable[[Any], Dataset], spare_classes: int = 0
) -> tuple[Dataset, BackboneRequest]:
    """The data, which `read` gives at a shape, and the request for its classes.

    The backbone decides the photos' size, and with `auto` the number of classes decides the backbone.
    """
    recipe, classes = backbone_recipe(settings), options.max_classes or USUAL_CLASSES
    if options.input and recipe.backbone == FEATURES:
        next(backbone_choices(recipe, options.input))  # refuses the shape of an image
    request = BackboneRequest(settings, options.input, classes, **stated_limits(options))
    shape = ANY_VECTORS if recipe.backbone == FEATURES else _likely_shape(request)
    data = read(shape)
    request = replace(request, classes=options.max_classes or len(data.classes) + spare_classes)
    if recipe.backbone == FEATURES or not (recipe.is_file or holds_photos(source_of(options))):
        return data, replace(request, shape=data.shape)
    if (shape := _likely_shape(request)) != data.shape:
        # A file takes one size, so arrays are fitted to it as photos are.
        data = data.fitted(shape) if recipe.is_file else read(shape)
    return data, request


def _likely_shape(request: BackboneRequest) -> Any:
    try:
        return request.fit().backbone.input_shape
    except DoesNotFit:  # the caller meets the refusal, once the classes are counted
        return next(backbone_choices(backbone_recipe(request.settings), request.shape))[1].input_shape


def backbone_learner(plan: BackbonePlan, seed: int, engine: str, photos: Any) -> Learner:
    """A new learner. A float network is quantised on the `photos`."""
    return learner_around(BackboneLearner(plan.calibrated(photos), seed, head_engine_named(engine)))


def notes_on(learner: Learner, source: Any, images: int) -> list[str]:
    """What the user of a new learner should know: how a network file was read, or that one would help."""
    view = learner.view
    if isinstance(view, BackboneView):
        return list(view.plan.backbone.notes)
    if holds_photos(source) and images <= FEW_PHOTOS * len(view.classes) and not view.recipe.pretrained:
        return ["with so few photos a class, --backbone auto is usually far more accurate, and smaller"]
    return []
