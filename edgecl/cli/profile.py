"""`edgecl profile`"""

from argparse import Namespace
from dataclasses import asdict
from itertools import groupby
from typing import Any

from edgecl.budget.cost import Costs
from edgecl.budget.devices import flash_needed
from edgecl.budget.units import BINARY, COUNTS, DECIMAL, show
from edgecl.cli.advice import raised_to_fit, ways_to_fit, what_was_lowered
from edgecl.cli.request import Request, chosen_settings, chosen_shape, make_request
from edgecl.cli.text import Result, table
from edgecl.data.images import show_shape
from edgecl.errors import DoesNotFit
from edgecl.evaluation.summary import Gauge, recipe_in_words
from edgecl.models.layers import Layer, pass_macs

DEFAULT_CLASSES = 10
BAR_WIDTH = 24


def main(options: Namespace) -> Result:
    classes = options.max_classes or DEFAULT_CLASSES
    request, refusal = make_request(options, chosen_settings(options), chosen_shape(options), classes), None
    try:
        costs = request.fit()
        advice = what_was_lowered(request, costs)
    except DoesNotFit as error:
        refusal, costs, advice = error, raised_to_fit(request).fit(), ways_to_fit(request, error)
    data = _figures(request, costs) | {
        "fits": not refusal,
        "needed": refusal.needed if refusal else {},
        "advice": advice,
    }

    lines = [
        f"{show_shape(request.shape)} images, {classes} classes, {data['parameters']:,} parameters",
        f"{'nearest miss' if refusal else 'recipe'}: {recipe_in_words(costs.recipe)}",
        f"step plan: {costs.plan}",
        "",
        *_by_layer(costs.layers),
        "",
        *_by_purpose(request, costs),
        *_notes(request, costs),
        "",
        ("DOES NOT FIT." + (" Any one of these would:" if advice else "")) if refusal else "FITS.",
        *(f"  {line}" for line in advice),
    ]
    return Result(data, lines, refusal)


def _figures(request: Request, costs: Costs) -> dict[str, Any]:
    flash = flash_needed(costs, request.device)
    return {
        "parameters": sum(layer.parameters for layer in costs.layers),
        "forward_macs": sum(layer.forward_macs for layer in costs.layers),
        "train_macs": pass_macs(costs.layers),
        "ram_bytes": costs.ram_bytes,
        "buffer_bytes": costs.sizing.capacity if costs.sizing else 0,
        "flash_bytes": sum(flash.values()),
        "macs_per_image": costs.macs_per_image,
        "ram": costs.ram,
        "flash": flash,
        "macs": costs.macs,
        "layers": [
            {
                "name": layer.name,
                "shape": layer.shape,
                "parameters": layer.parameters,
                "output_bytes": layer.output_bytes,
                "forward_macs": layer.forward_macs,
            }
            for layer in costs.layers
        ],
        "config": asdict(costs.recipe),
        "plan": asdict(costs.plan),
        "limits": asdict(request.limits),
    }


def _by_layer(layers: tuple[Layer, ...]) -> list[str]:
    rows = [("layer", "output", "weights", "activations/image", "forward MACs")]
    for name, grouped in groupby(layers, key=lambda layer: layer.name.split(".")[0]):
        group = list(grouped)
        weights = show(sum(layer.stored_bytes for layer in group), BINARY)
        activations = show(
            sum(layer.output_bytes for layer in group if layer.kind not in ("relu", "add")), BINARY
        )
        macs = show(sum(layer.forward_macs for layer in group), COUNTS)
        rows.append((name, show_shape(group[-1].shape), weights, activations, macs))
    return table(rows, "<>>>>")


def _by_purpose(request: Request, costs: Costs) -> list[str]:
    device, limits, sizing = request.device, request.limits, costs.sizing
    flash = flash_needed(costs, device)
    sections = [
        (Gauge("RAM", costs.ram_bytes, limits.ram_bytes, BINARY), costs.ram),
        (Gauge("MACs an image", costs.macs_per_image, limits.macs_per_image, COUNTS), costs.macs),
        (Gauge("flash", sum(flash.values()), device.flash if device else None, BINARY), flash),
    ]
    rows: list[tuple[str, ...]] = []
    for gauge, parts in sections:
        rows.append((gauge.name, show(gauge.used, gauge.units), _what_is_left(gauge)))
        for purpose, amount in parts.items():
            rows.append(
                (f"  {purpose}", show(amount, gauge.units), "#" * round(BAR_WIDTH * amount / gauge.used))
            )
        rows.append(())
    if sizing:
        count = (
            f"{sizing.slots:,} raw examples"
            if sizing.codec.fixed_length
            else f"at most {sizing.slots:,} examples"
        )
        rows.append(("buffer", show(sizing.capacity, DECIMAL), count))
    return table(rows if sizing else rows[:-1], "<><")


def _what_is_left(gauge: Gauge) -> str:
    if gauge.limit is None:
        return "no limit"
    left = gauge.limit - gauge.used
    verdict = "left" if left >= 0 else "OVER"
    return f"of {show(gauge.limit, gauge.units)}: {show(abs(left), gauge.units)} {verdict}"


def _notes(request: Request, costs: Costs) -> list[str]:
    notes, device = [], request.device
    if request.ram_origin:
        notes.append(f"The RAM limit is {request.ram_origin}.")
    if device and device.macs_per_second:
        seconds = costs.macs_per_image / device.macs_per_second
        notes.append(f"Learning takes an estimated {seconds:.3g} s an image on {device.name}.")
    if device and device.unverified:
        notes.append(f"Unverified for {device.name}: {', '.join(device.unverified)}.")
    return ["", *notes] if notes else []
