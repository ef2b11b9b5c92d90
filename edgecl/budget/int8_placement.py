"""Where an int8 network's tensors lie in the C library's scratch.

A large tensor that only the next layer's window reads is never held whole: its layer makes a row at a time,
into a ring as high as that window. Nothing is computed twice, so this costs no MACs.
"""

from dataclasses import dataclass
from functools import lru_cache

from edgecl.budget.placement import Block, _pack
from edgecl.models.backbones.int8 import Int8Network
from edgecl.models.backbones.int8_layers import WINDOWED, padded

KERNEL_CODE_BYTES = 12_288  # a bound for its instructions on any Cortex-M at -O2 or -Os, which tests check
LONGEST_CHAIN, TILE = 8, 4  # as in network.c and int8_kernels.h
VECTOR_BYTES = 16  # a wide load may reach so far past a tensor
WRITES_OVER_SOURCE = ("add", "multiply", "lookup")
LARGEST_WHOLE = (2**30, 2**16, 2**15, 2**14, 2**13, 2**12)  # the sizes tried, above which a tensor is a ring
WORTH_SAVING = 1.1  # rows are a little slower than whole tensors, so they must save this much


@dataclass(frozen=True)
class Placement:
    """For each layer: where its output and its work area start, and how many rows of its output are held."""

    outputs: tuple[int, ...]
    work: tuple[int, ...]
    rows: tuple[int, ...]
    scratch_bytes: int


def scratch_bytes(network: Int8Network) -> int:
    """All the RAM that `ecl_network_embed` needs, beside its stack, the image and the features."""
    return place_network(network).scratch_bytes


@lru_cache(maxsize=32)
def place_network(network: Int8Network) -> Placement:
    choices = dict.fromkeys(_rows(network, largest) for largest in LARGEST_WHOLE)
    placements = [_place(network, rows) for rows in choices]
    least = min(placement.scratch_bytes for placement in placements)
    return next(placement for placement in placements if placement.scratch_bytes <= WORTH_SAVING * least)


def _rows(network: Int8Network, largest_whole: int) -> tuple[int, ...]:
    layers, rows, chain = network.layers, [], 1
    readers = {source: index for index, layer in enumerate(layers) for source in layer.sources}
    readers |= {tap.source: len(layers) for tap in network.taps}
    for index, layer in enumerate(layers):
        channels, height, width = network.shapes[index + 1]
        ring = (
            readers.get(index + 1) == index + 1 < len(layers)
            and layer.kind in WINDOWED
            and layers[index + 1].kind in WINDOWED
            and layers[index + 1].kernel[0] < height
            and padded(channels) * height * width > largest_whole
            and chain < LONGEST_CHAIN
        )
        rows.append(layers[index + 1].kernel[0] if ring else height)
        chain = chain + 1 if ring else 1
    return tuple(rows)


def _place(network: Int8Network, rows: tuple[int, ...]) -> Placement:
    layers, times = network.layers, [0]  # the layers of a chain run at the same time
    for held, (_, height, _) in zip(rows, network.shapes[1:], strict=True):
        times.append(times[-1] + (held == height))
    last_reader = {source: index for index, layer in enumerate(layers) for source in layer.sources}
    outputs: list[Block] = []
    work = []
    for index, layer in enumerate(layers):
        (channels, _, width), now, source = network.shapes[index + 1], times[index], layer.sources[0]
        if layer.kind in WRITES_OVER_SOURCE and last_reader[source] == index:
            outputs.append(outputs[source - 1])
        else:
            outputs.append(Block(padded(padded(channels) * rows[index] * width, VECTOR_BYTES), now, now))
        outputs[-1].last = times[last_reader.get(index + 1, index)]
        work.append(Block(_work_bytes(network, index), now, now))
    size = _pack(list(dict.fromkeys(outputs + work))) + VECTOR_BYTES
    return Placement(tuple(it.offset for it in outputs), tuple(it.offset for it in work), rows, size)


def _work_bytes(network: Int8Network, index: int) -> int:
    """A tile of windows at 16 bits, and at 8 bits too unless they can be read in the source."""
    layer = network.layers[index]
    if layer.kind != "conv":
        return 0
    in_source = layer.sources != (0,) and layer.kernel == layer.stride == (1, 1)
    return (2 if in_source else 3) * TILE * padded(network.window_length(layer), VECTOR_BYTES)
