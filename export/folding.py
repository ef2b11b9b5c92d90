"""Folding BatchNorm into the convolution before it, so that int8 has one operation where there were two."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from edgecl.models.layers import IMAGES, NORM_EPSILON, Layer


def fold_norms(
    layers: tuple[Layer, ...], weights: dict[str, Any]
) -> tuple[tuple[Layer, ...], dict[str, Any]]:
    """Folds each BatchNorm into the convolution before it, which gains a `bias`."""
    kept: dict[str, Layer] = {}
    weights, stand_ins = dict(weights), {}
    for layer in layers:
        if layer.kind == "norm" and layer.inputs != (IMAGES,):
            gain, bias, mean, variance = (weights[name] for name in layer.trained | layer.statistics)
            scale, source = gain / np.sqrt(variance + np.float32(NORM_EPSILON)), kept[layer.inputs[0]]
            # A maximum stays the maximum only under a positive scale.
            conv = kept[source.inputs[0]] if source.kind == "pool" and (scale > 0).all() else source
            if conv.kind == "conv":
                weights[f"{conv.name}.weight"] = weights[f"{conv.name}.weight"] * scale[:, None, None, None]
                weights[f"{conv.name}.bias"] = bias - mean * scale
                stand_ins[layer.name] = source.name
                continue
        kept[layer.name] = replace(layer, inputs=tuple(stand_ins.get(name, name) for name in layer.inputs))
    return _relu_before_pool(list(kept.values())), weights


def _relu_before_pool(layers: list[Layer]) -> tuple[Layer, ...]:
    """Moves each ReLU in front of the max pooling before it.

    The two commute, and in int8 a ReLU right after a convolution is free: its range starts at zero.
    """
    for place, (pool, relu) in enumerate(pairwise(tuple(layers))):
        if (pool.kind, relu.kind, relu.inputs) == ("pool", "relu", (pool.name,)):
            # They trade names too, so that later layers read what they did.
            layers[place] = replace(relu, name=pool.name, inputs=pool.inputs)
            layers[place + 1] = replace(pool, name=relu.name, inputs=relu.inputs)
    return tuple(layers)
