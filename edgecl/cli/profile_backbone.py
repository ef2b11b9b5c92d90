"""`edgecl profile --backbone`: the RAM, MACs and flash of a backbone and its head, and whether they fit."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

from edgecl.budget.allowance import program_bytes
from edgecl.budget.backbone import BackbonePlan
from edgecl.budget.backbone_request import BackboneRequest
from edgecl.budget.units import BINARY, COUNTS, DECIMAL, show
from edgecl.cli.advice import limits_in_words
from edgecl.cli.gauges import flash_gauges, flash_notes, gauge_rows, target_lines, targets_from
from edgecl.cli.text import Result, table
from edgecl.data.images import show_shape
from edgecl.errors import DoesNotFit, InputError
from edgecl.evaluation.summary import Gauge, recipe_in_words
from edgecl.models.backbones.files.opaque import TfliteNetwork
from edgecl.models.backbones.int8 import Int8Network
from edgecl.recipe.fields import AUTO


def profile_backbone(request: BackboneRequest, engine_needs_c: bool) -> Result:
    refusal, advice = None, []
    try:
        plan = request.fit()
    except DoesNotFit as error:
        raised = _raised_to_fit(request)
        refusal, advice = error, _ways_to_fit(request, raised)
        plan = raised.fit()
        plan = replace(plan, limits=request.limits_for(plan.head, plan.limits.buffer_bytes))
    if engine_needs_c:
        plan.backbone.check_runs_in_c()
    head, backbone, targets = plan.head, plan.backbone, _targets(plan)
    flash, macs = request.planned_flash(plan), _macs(plan)
    forward = backbone.macs + head.features * head.max_classes
    data = {
        "parameters": _weights(plan) + (head.features + 1) * head.max_classes,
        "forward_macs": forward,
        "train_macs": head.least_macs,
        "ram_bytes": plan.ram_bytes,
        "buffer_bytes": head.buffer_bytes,
        "buffer_examples": head.slots,
        "flash_bytes": sum(flash.values()),
        "program_flash_bytes": program_bytes(flash),
        "macs_per_image": head.least_macs,
        "input_shape": backbone.input_shape,
        "features": head.features,
        "ram": plan.ram,
        "flash": flash,
        "macs": macs,
        "config": plan.recipe.as_dict(),
        "plan": plan.state()["plan"],
        "limits": plan.limits.as_dict(),
        "targets": targets,
        "fits": not refusal,
        "needed": refusal.needed if refusal else {},
        "advice": advice,
    }
    sections = [
        (Gauge("RAM", plan.ram_bytes, plan.limits.ram_bytes, BINARY), plan.ram),
        (Gauge("MACs a photo", head.least_macs, plan.limits.macs_per_image, COUNTS), macs),
        *flash_gauges(request, flash),
    ]
    place = "in flash" if head.buffer_in_flash else "beside the RAM above"
    buffer = (
        "buffer",
        show(head.buffer_bytes, DECIMAL),
        f"{head.slots:,} photos of {head.record_bytes} bytes, {place}",
    )
    is_chosen = not refusal and str(request.settings["backbone"]).lower() == AUTO
    inputs = f"{show_shape(backbone.input_shape)} images, " if backbone.network else ""
    lines = [
        f"{inputs}{head.features} features, {request.classes} classes",
        f"{'nearest miss' if refusal else 'recipe'}: {recipe_in_words(plan.recipe)}",
        "",
        *table([*gauge_rows(sections), buffer], "<><"),
        "",
        *_notes(request, plan),
        *filter(None, [request.why_no_better(plan) if is_chosen else ""]),
        "",
        *target_lines(targets),
        "",
        "DOES NOT FIT. Any one of these would:" if refusal else "FITS.",
        *[f"  {line}" for line in advice],
        *["  That is an estimate: the C library cannot run this backbone."] * bool(backbone.why_not_in_c),
    ]
    crowded = not refusal and backbone.network and not request.holds_image(plan)
    warnings = ["this leaves the device no RAM for the application's image; --reserve can keep it back"]
    return Result(data, lines, refusal, warnings=warnings if crowded else [], notes=backbone.notes)


def _weights(plan: BackbonePlan) -> int:
    """The backbone's weights. Those of a network that an outside runtime runs are not counted."""
    network = plan.backbone.network
    layers = network.layers if isinstance(network, Int8Network) else ()
    return sum(layer.weights.size for layer in layers if layer.weights is not None)


def _macs(plan: BackbonePlan) -> dict[str, int]:
    network = plan.backbone.macs
    return ({"backbone": network} if network else {}) | {"head, at the most": plan.head.least_macs - network}


def _targets(plan: BackbonePlan) -> dict[str, dict[str, Any]]:
    only_litert = isinstance(plan.backbone.network, TfliteNetwork)
    return targets_from({"c": plan.backbone.why_not_in_c, "onnx": "only LiteRT runs this file" * only_litert})


def _notes(request: BackboneRequest, plan: BackbonePlan) -> list[str]:
    head, device = plan.head, request.device
    notes = [f"Each photo that is exported adds {head.record_bytes} bytes to the program flash."]
    notes += flash_notes(request)
    if plan.backbone.network:
        notes.append(f"The application's image takes {prod(plan.backbone.input_shape):,} bytes more of RAM.")
    if origin := request.ram_origin(plan):
        notes.append(f"The RAM limit is {origin}.")
    if plan.weights_in_ram:
        notes.append('The weights count as RAM. If the core reads flash in place, say frozen_in = "flash".')
    if device and device.macs_per_second:
        seconds = head.least_macs / device.macs_per_second
        notes.append(f"Teaching takes an estimated {seconds:.3g} s a photo on {device.name}.")
    if device and device.unverified:
        notes.append(f"Unverified for {device.name}: {', '.join(device.unverified)}.")
    return notes


def _raised_to_fit(request: BackboneRequest) -> BackboneRequest:
    """The request with each limit at fault raised just enough."""
    while True:
        try:
            request.fit()
        except DoesNotFit as refusal:
            for name, needed in refusal.needed.items():
                request = _raised(request, name, needed)
        else:
            return request


def _raised(request: BackboneRequest, name: str, needed: int) -> BackboneRequest:
    device = request.device
    if name in ("flash", "program_flash"):
        return request.with_flash(name, needed)
    if name == "ram" and device and request.ram is None:
        # The default buffer and the backbone both depend on a device's RAM, so the least is searched for.
        def has_ram(size: int) -> bool:
            try:
                replace(request, device=replace(device, ram=size)).fit()
            except DoesNotFit as refusal:
                return "ram" not in refusal.needed
            return True

        enough = 2 * max(device.ram, needed)
        while not has_ram(enough):
            enough *= 2
        least = bisect_left(range(enough), True, device.ram + 1, key=has_ram)
        return replace(request, device=replace(device, ram=least))
    if name == "buffer" and request.buffer_examples is not None:
        larger = request.buffer and max(request.buffer, needed)
        return replace(request, buffer=larger, buffer_examples=max(request.buffer_examples, request.classes))
    changes: dict[str, Any] = {name: needed + request.ram_reserve * (name == "ram")}
    return replace(request, **changes)


def _ways_to_fit(request: BackboneRequest, raised: BackboneRequest) -> list[str]:
    ways = [limits_in_words(request, raised)]
    changed = {
        "a backbone chosen for the limits: --backbone auto": replace(request, settings={"backbone": AUTO}),
        "a smaller buffer: --buffer 50KB": replace(request, buffer=50_000),
    }
    for words, other in changed.items():
        with suppress(DoesNotFit, InputError):
            other.fit()
            ways.append(words)
    return ways
