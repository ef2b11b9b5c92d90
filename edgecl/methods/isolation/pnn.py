"""Progressive neural networks, PNN (Rusu et al., 2016): each task has a column that reads the frozen ones."""

from dataclasses import replace
from functools import lru_cache

from edgecl.engines.pytorch.trainer import Task, Trainer
from edgecl.engines.pytorch.weights import initialise
from edgecl.methods.isolation.branches import Branches, matrices, of_task
from edgecl.methods.isolation.isolated import IsolatedCosts, IsolatedTrainer, IsolationMethod
from edgecl.models.layers import IMAGES, Layers
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import Traits


@lru_cache(maxsize=64)
def progressive(layers: Layers, task: int) -> Layers:
    """A task's network: its column, whose matrices but the first also read the earlier columns.

    They do so through an adapter of half their inputs.
    """
    net, columns = Branches(layers), list[dict[str, str]]()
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


class PnnTrainer(IsolatedTrainer):
    shares_matrices = False

    def learn_task(self, task: Task) -> None:
        initialise(self.weights, self.costs.layers[:-1], self.new_seed())
        task.train()


class PnnCosts(IsolatedCosts):
    TEMPORARIES = 0

    def network(self, task: int) -> Layers:
        return progressive(self.layers, task)

    def own_bytes(self) -> int:
        return sum(layer.stored_bytes for layer in self.layers[:-1])


class Pnn(IsolationMethod):
    """A new column for each task, with connections from the earlier ones."""

    name = "pnn"
    costs = PnnCosts
    builds_networks = True

    def traits(self, settings: Settings) -> Traits:
        return replace(super().traits(settings), exact_plan=True)

    def trainer(self) -> type[Trainer]:
        return PnnTrainer
