"""Isolation by whole units: a task sees only its own, so the weights between the others are free."""

from functools import cached_property
from math import ceil, prod

import torch
from torch import Tensor

from edgecl.engines.pytorch.updates import Sgd
from edgecl.engines.pytorch.weights import Weights
from edgecl.methods.isolation.branches import matrices, of_task, unit_layers
from edgecl.methods.isolation.isolated import IsolatedCosts, IsolatedTrainer
from edgecl.methods.isolation.masks import by_row, packed, unpacked
from edgecl.models.layers import IMAGES, Layers

Units = dict[str, Tensor]  # by a matrix's layer, a value for each of its outputs


def between(layers: Layers, units: Units) -> dict[str, Tensor]:
    """For each matrix, a mask of the weights whose two ends are among `units`."""
    live, masks = {IMAGES: torch.ones(layers[0].input_shape[0], dtype=torch.bool)}, {}
    for layer in layers[:-1]:
        source = live[layer.inputs[0]]
        if layer.name in units:
            shape, live[layer.name] = layer.trained[f"{layer.name}.weight"], units[layer.name]
            pairs = units[layer.name][:, None, None] & source  # channels come last, also when flattened
            masks[f"{layer.name}.weight"] = pairs.expand(-1, prod(shape) // pairs.numel(), -1).reshape(shape)
        elif layer.kind == "widen":
            live[layer.name] = torch.cat([source, source.new_zeros(layer.shape[0] - len(source))])
        else:
            live[layer.name] = source | live[layer.inputs[-1]]
    return masks


def leading(layers: Layers, share: float) -> Units:
    """A mask of the first `share` of each layer's units, and of at least one."""
    return {
        layer.name: torch.arange(layer.shape[0]) < max(share * layer.shape[0], 1)
        for layer in matrices(layers)
    }


class GatedTrainer(IsolatedTrainer):
    """A trainer with a gate on each unit.

    A gate scales the unit's weight and bias, which before a ReLU is the same as scaling its output.
    """

    gates: Units  # while a task is learned, as is the next
    free: dict[str, Tensor]

    def units_of(self, task: int) -> Units:
        return {
            layer.name: unpacked(self.method_state[of_task(task, f"{layer.name}.units")], layer.shape[:1])
            for layer in matrices(self.costs.layers)
        }

    def used_units(self) -> Units:
        """A mask of the units that any earlier task uses."""
        used = {
            layer.name: torch.zeros(layer.shape[0], dtype=torch.bool) for layer in matrices(self.costs.layers)
        }
        for task in range(self.task):
            used = {name: used[name] | own for name, own in self.units_of(task).items()}
        return used

    def protect(self) -> None:
        """Frees the weights that do not join two used units."""
        self.free = {name: ~mask for name, mask in between(self.costs.layers, self.used_units()).items()}

    def finish(self) -> None:
        self.method_state |= {
            of_task(self.task, f"{name}.units"): packed(own) for name, own in self.gates.items()
        }
        del self.gates, self.free

    @cached_property
    def gated_names(self) -> dict[str, str]:
        """The tensors that the gates scale, each with its matrix's layer."""
        return {
            name: matrix for matrix, layer in unit_layers(self.costs.layers).items() for name in layer.trained
        }

    def with_gates(self, weights: Weights, gates: Units) -> Weights:
        return weights | {
            name: weights[name] * by_row(gates[matrix], weights[name])
            for name, matrix in self.gated_names.items()
        }

    def weights_of(self, task: int) -> Weights:
        return self.with_gates(super().weights_of(task), self.units_of(task))

    @property
    def training_weights(self) -> Weights:
        return self.with_gates(super().training_weights, self.gates)

    def update_tensor(self, name: str, gradient: Tensor, sgd: Sgd) -> None:
        if matrix := self.gated_names.get(name):
            gradient.mul_(by_row(self.gates[matrix], gradient))
        if name in self.free:
            sgd.apply(name, self.weights[name], gradient, self.free[name])
        else:
            super().update_tensor(name, gradient, sgd)


class GatedCosts(IsolatedCosts):
    MASKS, TEMPORARIES = 1, 2

    def mask_bytes(self, tasks: int) -> int:
        return tasks * sum(ceil(units / 8) for units in self.units())

    def persistent_bytes(self) -> int:
        """Adds the copy of each dense layer's weights into which its gates are folded."""
        dense = (layer.stored_bytes for layer in self.layers[:-1] if layer.kind == "dense")
        return super().persistent_bytes() + sum(dense)
