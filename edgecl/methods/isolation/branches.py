"""Building blocks for the methods that give each task a network of another shape.

The task's own network keeps the plain names. What it adds, and what it reads of earlier tasks, is named
`task<number>.` and so on.
"""

from dataclasses import replace

from edgecl.models.layers import IMAGES, Kind, Layer, Layers, frozen_before
from edgecl.models.networks import Builder


def of_task(task: int, name: str) -> str:
    return name if name == IMAGES else f"task{task}.{name}"


def matrices(layers: Layers) -> list[Layer]:
    """The convolutions and dense layers that tasks may share: all but the head."""
    return [layer for layer in layers[:-1] if layer.kind in ("conv", "dense")]


def unit_layers(layers: Layers) -> dict[str, Layer]:
    """For each of the matrices, the layer whose weight and bias scale its units: itself, or its norm."""
    return {
        matrix.name: next(
            layer for layer in layers[layers.index(matrix) :] if f"{layer.name}.bias" in layer.trained
        )
        for matrix in matrices(layers)
    }


class Branches(Builder):
    """Copies a network layer by layer. A copy reads what stands in for its inputs."""

    def __init__(self, layers: Layers) -> None:
        super().__init__(layers[0].input_shape)
        self.stand_ins = {IMAGES: IMAGES}

    def copy(self, layer: Layer, name: str = "", frozen: bool = False) -> None:
        inputs = tuple(self.stand_ins[source] for source in layer.inputs)
        self.layers.append(replace(layer, name=name or layer.name, inputs=inputs, frozen=frozen))
        self.last = self.stand_ins[layer.name] = name or layer.name
        self.shapes[self.last], self.block = layer.shape, layer.block

    def join(self, name: str, kind: Kind, first: str, second: str) -> None:
        shape = self.shapes[first]
        self.layers.append(Layer(name, kind, (first, second), shape, shape, self.block))
        self.last, self.shapes[name] = name, shape

    def add_up(self, name: str, terms: list[str]) -> str:
        total = terms[0]
        for place, term in enumerate(terms[1:]):
            self.join(f"{name}.sum{place}", "add", total, term)
            total = self.last
        return total

    def summary(self, name: str, layer: Layer) -> str:
        """Adds the pooled input of a layer, which a gate or a router reads, and returns its name."""
        source = self.stand_ins[layer.inputs[0]]
        if layer.kind == "dense":
            return source
        self.add(f"{name}.mean", "mean", source=source)
        return self.last

    def finished(self) -> Layers:
        needed, kept = {self.layers[-1].name}, []
        for layer in reversed(self.layers):
            if layer.name in needed:
                needed.update(layer.inputs)
                kept.append(layer)
        return frozen_before(tuple(reversed(kept)), 0)
