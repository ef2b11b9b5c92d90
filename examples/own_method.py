"""A new method on one page: `python examples/own_method.py STATE` checks it, trains it and saves STATE.

It is replay with a margin that is wider for rare classes (Cao et al., 2019). For the command line to know it,
declare an entry point in your package's pyproject.toml:

    [project.entry-points."edgecl.methods"]
    margin = "own_method:Margin"
"""

import sys
from importlib import resources

import numpy as np
import torch

import edgecl
from edgecl import plugin


class MarginTrainer(plugin.Trainer):
    """The training step. It overrides only what differs from plain replay."""

    def __init__(self, costs, seed):
        super().__init__(costs, seed)
        self.method_state["counts"] = torch.zeros(self.outputs)  # what is in `method_state` is saved

    def loss_gradient(self, logits, targets):
        """Lowers each image's own logit by its class's margin, (N, outputs) -> (N, outputs)."""
        counts, labels = self.method_state["counts"], torch.tensor(targets.labels)
        counts.index_add_(0, labels[: targets.new], torch.ones(targets.new))
        logits[torch.arange(len(labels)), labels] -= self.options["margin"] / counts[labels] ** 0.25
        return super().loss_gradient(logits, targets)


class MarginCosts(plugin.MethodCosts):
    """What it needs beyond the plain step, so that the limits hold. It has no products, and so no MACs."""

    def model_bytes(self, tasks):
        return {"class counts": 4 * self.outputs}


class Margin(plugin.Method):
    name = "margin"
    options = {"margin": plugin.Option("the margin of a class with one image", 2.0, within=(0, 10))}  # noqa: RUF012
    costs = MarginCosts

    def defaults(self, settings):
        return {"select": "balanced"}

    def traits(self, settings):
        return plugin.Traits(per_class=("counts",))  # its rows follow the classes as they come and go

    def refusals(self, recipe):
        yield from super().refusals(recipe)
        if recipe.prior:
            yield "method margin corrects for rare classes itself, so prior must be off"

    def trainer(self):
        return MarginTrainer


def main(state):
    plugin.register_method(Margin)
    for each in plugin.check_method(Margin):
        print(f"on {each.model}: {each.measured_bytes:,} bytes measured, {each.predicted_bytes:,} predicted")

    data = np.load(resources.files("edgecl") / "data/sample/fashion.npz")
    limits = edgecl.Limits(ram="2MiB", buffer="50KB", macs="5M")
    learner = edgecl.Learner(
        (1, 28, 28), model="mlp", limits=limits, recipe={"method": "margin", "margin": 1.5}
    )
    images, labels = data["x_train"], data["y_train"]
    for task in range(5):  # two new classes at a time
        learner.learn(images[labels // 2 == task], labels[labels // 2 == task])
    learner.flush()
    print(f"{np.mean(learner.predict(data['x_test']) == data['y_test']):.1%} right")
    learner.save(state)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit("usage: python own_method.py STATE")
