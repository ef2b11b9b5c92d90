"""The layer lists of the methods that give each task a network of another shape.

The task's own network keeps the plain names. What it adds, and what it reads of earlier tasks, is named
`task<number>.` and so on.
"""

from dataclasses import replace
from functools import lru_cache

from edgecl.models.layers import IMAGES, Kind, Layer, frozen_before
from edgecl.models.networks import Builder

GATE_UNITS = 16

Layers = tuple[Layer, ...]


def of_task(task: int, name: str) -> str:
    return name if name == IMAGES else f"task{task}.{name}"


def matrices(layers: Layers) -> list[Layer]:
    """Those that tasks may share: all but the head."""
    return [layer for layer in layers[:-1] if layer.kind in ("conv", "dense")]


def unit_layers(layers: Layers) -> dict[str, Layer]:
    """For each of the matrices, the layer whose weight and bias scale its units: itself, or its norm."""
    return {
        matrix.name: next(
            layer for layer in layers[layers.index(matrix) :] if f"{layer.name}.bias" in layer.trained
        )
        for matrix in matrices(layers)
    }


class _Branches(Builder):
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
        """What a gate or a router sees of a layer's input."""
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


@lru_cache(maxsize=64)
def progressive(layers: Layers, task: int) -> Layers:
    """Each matrix but the first also reads the earlier columns, through an adapter of half its inputs."""
    net, columns = _Branches(layers), list[dict[str, str]]()
    for column in range(task + 1):
        net.stand_ins, start = {IMAGES: IMAGES}, len(net.layers)
        for layer in layers if column == task else layers[:-1]:
            net.copy(layer, "" if column == task else of_task(column, layer.name))
            if columns and layer in matrices(layers)[1:]:
                name, own, terms = of_task(column, layer.name), net.last, []
                for earlier, outputs in enumerate(columns):
                    narrow = max(layer.input_shape[0] // 2, 1)
                    net.add(f"{name}.from{earlier}", layer.kind, narrow, source=outputs[layer.inputs[0]])
                    terms.append(net.last)
                net.add(f"{name}.adapted", "relu", source=net.add_up(f"{name}.adapter", terms))
                net.add(f"{name}.lateral", layer.kind, layer.shape[0], layer.kernel, layer.stride)
                net.stand_ins[layer.name] = net.add_up(name, [own, net.last])
        net.layers[start:] = [replace(layer, frozen=column < task) for layer in net.layers[start:]]
        columns.append(net.stand_ins)
    return net.finished()


@lru_cache(maxsize=64)
def with_experts(layers: Layers, task: int) -> Layers:
    """Each matrix is a sum of one expert for each task so far, weighted by a router for each image."""
    net = _Branches(layers)
    for layer in layers:
        if layer not in matrices(layers):
            net.copy(layer)
            continue
        name, terms = of_task(task, layer.name), []
        summary = net.summary(name, layer)
        for expert in range(task + 1):
            net.copy(layer, "" if expert == task else of_task(expert, layer.name), frozen=expert < task)
            output = net.last
            net.add(f"{name}.router{expert}", "dense", 1, source=summary)
            net.join(f"{name}.routed{expert}", "scale", output, net.last)
            terms.append(net.last)
        net.stand_ins[layer.name] = net.add_up(name, terms)
    return net.finished()


@lru_cache(maxsize=64)
def with_gates(layers: Layers, task: int) -> Layers:
    """Each unit is switched on or off for each image, by a small network that sees its layer's input."""
    net, units = _Branches(layers), unit_layers(layers)
    matrix_of = {units[matrix.name].name: matrix for matrix in matrices(layers)}
    for layer in layers:
        net.copy(layer)
        if matrix := matrix_of.get(layer.name):
            name = of_task(task, matrix.name)
            net.add(f"{name}.gate_hidden", "dense", GATE_UNITS, source=net.summary(name, matrix))
            net.add(f"{name}.gate_relu", "relu")
            net.add(f"{name}.gate", "dense", layer.shape[0])
            net.join(f"{name}.switch", "switch", layer.name, net.last)
            net.stand_ins[layer.name] = net.last
    return net.finished()
