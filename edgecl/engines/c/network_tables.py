"""An int8 network as the C source that defines `ecl_backbone`, in the structures of backbone/network.h."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.int8_placement import place_network
from edgecl.engines.c.literals import Name, array, blob, literal
from edgecl.models.backbones.int8 import SPARE_BYTES, Int8Layer, Int8Network
from edgecl.models.backbones.int8_layers import ADD_BITS, BLOCK, padded


def network_source(network: Int8Network) -> str:
    """It includes "network.h", and its constants take at most `network.weight_bytes`."""
    placement, constants = place_network(network), bytearray()
    layers, taps, first_feature = [], [], 0
    for index, layer in enumerate(network.layers):
        channels, height, width = network.shapes[index + 1]
        layers.append(
            {
                "constants_at": len(constants),
                "output_at": placement.outputs[index],
                "work_at": placement.work[index],
                "source": layer.sources[0],
                "second_source": layer.sources[-1],
                "channels": padded(channels),
                "height": height,
                "width": width,
                "rows": placement.rows[index],
                "kind": Name(f"ECL_INT8_{layer.kind.upper()}"),
                "hard_swish": layer.hard_swish,
                "shift": layer.shift,
                "low": layer.low,
                "high": layer.high,
                "kernel_height": layer.kernel[0],
                "kernel_width": layer.kernel[1],
                "stride_y": layer.stride[0],
                "stride_x": layer.stride[1],
                "pad_top": layer.padding[0],
                "pad_left": layer.padding[2],
            }
        )
        constants += _blocks(network, layer) + _weights(network, layer)
    for tap, length in zip(network.taps, network.feature_groups, strict=True):
        taps.append(
            {
                "scales_at": len(constants),
                "first_feature": first_feature,
                "source": tap.source,
                "length": length,
            }
        )
        constants += _zero_padded(tap.scales.astype("<f4")).tobytes()
        first_feature += length
    whole = {
        "layers": Name("backbone_layers"),
        "taps": Name("backbone_taps"),
        "constants": Name("backbone_constants.values"),
        "scratch_bytes": placement.scratch_bytes,
        "features": network.features,
        "layer_count": len(layers),
        "tap_count": len(taps),
        **dict(zip(("channels", "height", "width"), network.input_shape, strict=True)),
        "zero_points": network.input_zero_points.tolist(),
    }
    return "\n".join(
        [
            '/* The int8 backbone. edgecl wrote this file. */\n#include "network.h"\n',
            blob("int8_t", "backbone_constants", bytes(constants) + bytes(SPARE_BYTES)),
            array("ecl_int8_layer", "backbone_layers", layers),
            array("ecl_int8_tap", "backbone_taps", taps),
            f"const ecl_network ecl_backbone EDGECL_CONSTANT = {literal(whole)};\n",
        ]
    )


def _zero_padded(values: NDArray[Any], axis: int = -1, multiple: int = BLOCK) -> NDArray[Any]:
    widths = [(0, 0)] * values.ndim
    widths[axis] = (0, -values.shape[axis] % multiple)
    return np.pad(values, widths)


def _blocks(network: Int8Network, layer: Int8Layer) -> bytes:
    """The layer's `ecl_int8_block`s."""
    none = np.zeros(len(layer.zero_points), np.int32)
    bias, first, second = (
        none if values is None else values
        for values in (layer.bias, layer.multipliers, layer.second_multipliers)
    )
    zeros = [network.zero_points(source).astype(np.int64) for source in layer.sources]
    if layer.kind == "conv":
        bias = bias - layer.array("weights").sum(axis=(1, 2), dtype=np.int64) @ zeros[0]
    elif layer.kind == "add":
        rounded_zero = (2 * layer.zero_points.astype(np.int64) + 1) << ADD_BITS - 1
        bias = rounded_zero - zeros[0] * first - zeros[1] * second
    fields = [*(values.astype("<i4") for values in (bias, first, second)), layer.zero_points]
    return np.hstack([_zero_padded(values).reshape(-1, BLOCK).view(np.uint8) for values in fields]).tobytes()


def _weights(network: Int8Network, layer: Int8Layer) -> bytes:
    """In the order that int8_kernels.h describes."""
    if layer.kind == "conv":
        weights = layer.array("weights") if layer.sources == (0,) else _zero_padded(layer.array("weights"))
        matrix = _zero_padded(_zero_padded(weights.reshape(len(weights), -1), multiple=4), axis=0)
        return matrix.reshape(-1, BLOCK, network.window_length(layer) // 4, 4).swapaxes(1, 2).tobytes()
    if layer.kind == "depthwise":
        return _zero_padded(layer.array("weights")).tobytes()
    return b"" if layer.table is None else layer.table.tobytes()
