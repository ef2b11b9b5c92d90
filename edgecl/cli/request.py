"""Turns the limit and recipe options into a fitted recipe.

Nothing here loads torch, so refusals are quick.
"""

from argparse import Namespace
from dataclasses import replace
from typing import Any, TypeVar

from edgecl.budget.backbone_request import BackboneRequest
from edgecl.budget.devices import find_device
from edgecl.budget.limits import Limits
from edgecl.budget.units import parse_bytes, parse_count
from edgecl.cli.parser import RECIPE_FLAGS
from edgecl.cli.reading import read_and_show
from edgecl.data.dataset import Dataset
from edgecl.data.images import show_shape
from edgecl.engines import C
from edgecl.errors import InputError
from edgecl.learner.backbone_view import BackboneView
from edgecl.learner.learner import Learner, fixed_levels
from edgecl.learner.request import Request
from edgecl.methods.registry import METHODS
from edgecl.models.networks import checked_shape
from edgecl.recipe.backbone import is_network_file
from edgecl.recipe.fields import DEFAULT_SHAPE, Settings, Shape
from edgecl.recipe.presets import gather_settings
from edgecl.support.files import blamed_on

AnyRequest = Request | BackboneRequest
EitherRequest = TypeVar("EitherRequest", Request, BackboneRequest)


def stated_limits(options: Namespace) -> dict[str, Any]:
    """The limit options, as the fields of an `Allowance`."""
    device = None if options.device is None else find_device(options.device)
    if options.reserve is not None and options.ram is None and not device:
        raise InputError("--reserve needs --ram or --device, to take it from")
    if options.images_per_second and options.macs is None and (not device or device.macs_per_second is None):
        raise InputError("--images-per-second needs a --device that has a MAC rate")
    sizes = {
        name: parse_bytes(f"--{name.replace('_', '-')}", size)
        for name in ("ram", "reserve", "buffer", "program_flash")
        if (size := getattr(options, name, None)) is not None
    }
    return sizes | {
        "device": device,
        "buffer_examples": options.buffer_examples,
        "macs": None if options.macs is None else parse_count("--macs", options.macs),
        "images_per_second": options.images_per_second,
    }


def make_request(
    options: Namespace, settings: Settings, shape: Shape, classes: int, in_c: bool = False
) -> Request:
    """The request for a learner without a backbone."""
    return Request(settings, shape, classes, in_c or options.engine == C, **stated_limits(options)).settled()


def _saved_limits(options: Namespace, learner: Learner) -> Namespace:
    """A saved learner's limits as options. They stay, but for the RAM and flash that the options give."""
    own = learner.view.limits.arguments()
    if options.ram is not None or options.device is not None:
        own["ram"] = options.ram
    if options.program_flash is not None:
        own["program_flash"] = options.program_flash
    return Namespace(engine=C, device=options.device, reserve=options.reserve, images_per_second=None, **own)


def request_for_saved(options: Namespace, learner: Learner, classes: int) -> Request:
    """The request to run a saved learner without a backbone in C."""
    request = make_request(_saved_limits(options, learner), learner.recipe, learner.input_shape, classes)
    return keeping_limits(request, learner)


def backbone_request_for_saved(options: Namespace, learner: Learner, classes: int) -> BackboneRequest:
    """The request to run a saved learner with a backbone in C."""
    limits = stated_limits(_saved_limits(options, learner))
    return keeping_limits(BackboneRequest(learner.recipe, learner.input_shape, classes, **limits), learner)


def limits_of(request: AnyRequest, learner: Learner) -> Limits:
    """What a request's limits come to for a saved learner."""
    if isinstance(request, Request):
        return request.limits
    assert isinstance(learner.view, BackboneView)
    return request.limits_for(learner.view.plan.head, request.buffer)


def keeping_limits(request: EitherRequest, learner: Learner) -> EitherRequest:
    """The request, with its device's former figures if the learner's RAM limit came from those.

    A state does not record its device, so this is how one is known when it is named again.
    """
    if not request.device or request.ram is not None:
        return request
    own, former = learner.view.limits.ram_bytes, replace(request, device=request.device.as_formerly())
    return (
        former
        if limits_of(former, learner).ram_bytes == own != limits_of(request, learner).ram_bytes
        else request
    )


def chosen_settings(options: Namespace) -> Settings:
    flags = {name: getattr(options, name) for name in RECIPE_FLAGS if getattr(options, name) is not None}
    return gather_settings(options.preset, options.config, dict(options.set) | flags, METHODS)


def chosen_shape(options: Namespace) -> Shape:
    return checked_shape(options.input or DEFAULT_SHAPE)


def data_name(options: Namespace) -> str:
    """The data set's name for reports, which hold no local path."""
    return options.data.resolve().name if options.data else "the embedded sample of Fashion-MNIST"


def read_data(options: Namespace, shape: Any, seed: int) -> Dataset:
    data = read_and_show(options, shape, seed)
    with blamed_on(options.data or "the embedded sample"):
        if len(data.shape) == 3:
            checked_shape(data.shape)
        if options.input and data.shape != options.input:
            raise InputError(f"arrays keep their size, {show_shape(data.shape)}; --input is for photos")
    return data


def fits_arrays(learner: Learner) -> bool:
    """Whether arrays are fitted to the input as photos are: a network file takes only its own size."""
    return is_network_file(learner.recipe.get("backbone", ""))


def read_data_for(learner: Learner, options: Namespace, seed: int) -> Dataset:
    """Reads the data for the learner in the file `options.state`, and refuses arrays of another shape."""
    own, asked = fixed_levels(learner), getattr(options, "levels", None)
    if own and asked and own != asked:
        raise InputError(
            f"{options.state}: its levels are {own[0]},{own[1]}, and cannot be changed; "
            "leave --levels out, or start a new state"
        )
    data = read_and_show(options, shape := learner.input_shape, seed, learner)
    if data.shape != shape and fits_arrays(learner):
        return data.fitted(shape)
    if data.shape != shape:
        raise InputError(
            f"{options.data or 'the embedded sample'}: its images are {show_shape(data.shape)}, "
            f"and {options.state} takes {show_shape(shape)}"
        )
    return data
