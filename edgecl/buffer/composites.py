"""The store of Condensed Composite Memory Continual Learning (CCMCL).

Each example is the sigmoid of a weighted sum of its class's components (the thesis' equation 6.3).
"""

from bisect import bisect_right
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from math import prod, sqrt
from typing import Any

import numpy as np

from edgecl.buffer.codecs import Pixels
from edgecl.buffer.quantise import Floats, pack, packed_length, unpack
from edgecl.buffer.store import PackedStore, record, varint
from edgecl.recipe.fields import Recipe, Shape

MOST_EXAMPLES = 1024  # of a class; condensation takes them as one batch
COMPONENT_SHARE = 0.7  # of a payload, where the recipe leaves their size open
SMALLEST_SIDE = 4


@dataclass(frozen=True)
class Composition:
    """The sizes of one class's payload: its components, then each component's weight in each example."""

    shape: Shape
    component_shape: Shape
    components: int
    examples: int
    bits: int
    weighted: bool  # DCGM has no weights: each component is one example
    classes: int  # the buffer has a payload's room for each

    @property
    def enlarges(self) -> bool:
        return self.component_shape != self.shape

    @cached_property
    def component_bytes(self) -> int:
        return packed_length(self.components, prod(self.component_shape), self.bits)

    @cached_property
    def payload_bytes(self) -> int:
        return self.component_bytes + self.weighted * packed_length(self.components, self.examples, self.bits)

    @property
    def record_bytes(self) -> int:
        return len(varint(self.classes - 1)) + self.payload_bytes

    @property
    def capacity(self) -> int:
        return self.classes * self.record_bytes

    @property
    def enlarge_macs(self) -> int:
        """The MACs to enlarge one component to the image's size, by one matrix product for each axis."""
        (channels, rows, columns), (_, height, width) = self.component_shape, self.shape
        return self.enlarges * channels * rows * width * (columns + height)

    @property
    def decode_macs(self) -> int:
        return self.weighted * self.components * prod(self.component_shape) + self.enlarge_macs

    @property
    def scratch_bytes(self) -> int:
        """The bytes to decode an example: the unpacked payload, two matrices, and three float copies."""
        (_, rows, columns), (_, height, width) = self.component_shape, self.shape
        unpacked = self.components * (prod(self.component_shape) + self.examples)
        return 6 * unpacked + 12 * (rows * height + columns * width) + 12 * prod(self.shape)

    def pack(self, components: Floats, weights: Floats | None) -> bytes:
        """Packs `components` (components, C * h * w) and `weights` (components, examples) as a payload."""
        return pack(components, self.bits) + (b"" if weights is None else pack(weights, self.bits))


def compose(recipe: Recipe, shape: Shape, classes: int, limit: int) -> Composition:
    """Sizes the composites: the most components for which all classes fit in `limit` bytes, or else one."""
    size = recipe.component_size or _balanced_size(recipe, shape, limit // classes)
    weighted = recipe.traits.weighted_composites
    height, width = (min(side, max(SMALLEST_SIDE, round(side * size))) for side in shape[1:])
    each = recipe.examples_per_component if weighted else 1

    def of(count: int) -> Composition:
        return Composition(
            shape, (shape[0], height, width), count, each * count, recipe.bits, weighted, classes
        )

    counts = range(1, MOST_EXAMPLES // each + 1)
    return of(max(1, bisect_right(counts, limit, key=lambda count: of(count).capacity)))


def _balanced_size(recipe: Recipe, shape: Shape, class_bytes: int) -> float:
    """A component's side over the image's, when the recipe leaves it open.

    Smaller components pay for more examples, until the examples' weights are most of the bytes.
    """
    values, odds = 8 * class_bytes / recipe.bits, COMPONENT_SHARE / (1 - COMPONENT_SHARE)
    # P components of S values and P * Q weights, with Q = U * P and S = odds * Q.
    length = sqrt(odds * COMPONENT_SHARE * values * recipe.examples_per_component)
    return sqrt(length / prod(shape))


def stretch(small: int, large: int) -> Floats:
    """The matrix (large, small) that interpolates linearly between pixel centres, with the edges repeated."""
    places = ((np.arange(large, dtype=np.float32) + 0.5) * (small / large) - 0.5).clip(0, small - 1)
    distances: Floats = np.abs(places[:, None] - np.arange(small, dtype=np.float32))
    return (1 - distances).clip(min=0)


class Composites:
    """The stored composites: one record for each condensed class, whose examples have consecutive slots."""

    def __init__(self, composition: Composition, classes: int) -> None:
        self.composition = composition
        self.store = PackedStore(classes * composition.record_bytes, classes, b"", composition.payload_bytes)

    def __len__(self) -> int:
        return len(self.store) * self.composition.examples

    def add(self, label: int, payload: bytes) -> None:
        self.store.append(record(label, payload, self.composition.payload_bytes))

    def members(self, label: int) -> range:
        examples = self.composition.examples
        for place in self.store.members(label).tolist():
            return range(place * examples, (place + 1) * examples)
        return range(0)

    def factors(self, place: int) -> tuple[Floats, Floats | None]:
        """Unpacks one record's components and weights, in the shapes that `Composition.pack` takes."""
        sizes, end = self.composition, int(self.store.ends[place])
        payload = self.store.array[end - sizes.payload_bytes : end]
        components, weights = payload[: sizes.component_bytes], payload[sizes.component_bytes :]
        return (
            unpack(components, sizes.components, prod(sizes.component_shape), sizes.bits),
            unpack(weights, sizes.components, sizes.examples, sizes.bits) if sizes.weighted else None,
        )

    def example(self, slot: int) -> tuple[Pixels, int]:
        """The image (H, W, C) and its class. The caller accounts for `decode_macs`."""
        sizes = self.composition
        place, example = divmod(slot, sizes.examples)
        components, weights = self.factors(place)
        summed = components[example] if weights is None else np.matmul(weights[:, example], components)
        planes = summed.reshape(sizes.component_shape)
        if sizes.enlarges:
            rows, columns = map(stretch, sizes.component_shape[1:], sizes.shape[1:])
            planes = np.matmul(rows, np.matmul(planes, columns.T))
        # 255 times the sigmoid, in a form that cannot overflow, and rounded.
        pixels = (128 + 127.5 * np.tanh(planes / 2)).astype(np.uint8)
        return pixels.transpose(1, 2, 0), int(self.store.labels[place])

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.composition) | {"packed": self.store.packed(), "slots": len(self.store.ends)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.store = Composites(self.composition, int(state["slots"])).store
        self.store.restore(state["packed"])


def stored_composition(state: dict[str, Any]) -> Composition:
    shapes: dict[str, Any] = {name: tuple(state[name]) for name in ("shape", "component_shape")}
    return Composition(**{entry.name: state[entry.name] for entry in fields(Composition)} | shapes)
