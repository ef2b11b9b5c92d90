"""`check_method` catches each kind of broken method. methods/test_comparisons.py runs the built-in ones."""

import pytest
import torch

from edgecl import plugin

pytestmark = pytest.mark.usefixtures("own_registry")

SCRATCH_FLOATS, PRODUCT_SIDE = 50_000, 64


def method_of(trainer, costs=plugin.MethodCosts, **traits):
    class Mine(plugin.Method):
        name = "mine"

        def traits(self, settings):
            return plugin.Traits(**traits)

        def trainer(self):
            return trainer

    Mine.costs = costs
    return Mine


def check(trainer, costs=plugin.MethodCosts, **traits):
    (measurement,) = plugin.check_method(method_of(trainer, costs, **traits), {"store": "raw"}, ["mlp"])
    return measurement


class WithScratch(plugin.Trainer):
    def train_step(self, *step):
        scratch = torch.zeros(SCRATCH_FLOATS)
        super().train_step(*step)
        del scratch


def test_ram_that_is_not_declared_is_caught():
    class Declared(plugin.MethodCosts):
        def persistent_bytes(self):
            return 4 * SCRATCH_FLOATS

    with pytest.raises(AssertionError, match=r"method mine on mlp: it took [\d,]+ bytes of RAM"):
        check(WithScratch)
    measurement = check(WithScratch, Declared)
    assert 4 * SCRATCH_FLOATS < measurement.measured_bytes <= measurement.predicted_bytes


class Slowing(plugin.Trainer):
    """Its steps shrink as it counts them."""

    def __init__(self, costs, seed):
        super().__init__(costs, seed)
        self.method_state["steps"] = torch.zeros(1)

    def counter(self):
        return self.method_state["steps"]

    def optimizer(self, rate):
        return super().optimizer(rate / self.counter().add_(1).item())


class SlowingCosts(plugin.MethodCosts):
    def model_bytes(self, tasks):
        return {"step counter": 4}


def test_state_that_is_not_saved_is_caught():
    class Forgetful(Slowing):
        def counter(self):
            return vars(self).setdefault("steps", torch.zeros(1))

    with pytest.raises(AssertionError, match="saved and loaded differs from an unbroken one"):
        check(Forgetful, SlowingCosts)
    assert check(Slowing, SlowingCosts).model == "mlp"


def test_saved_tensors_that_are_not_counted_are_caught():
    with pytest.raises(AssertionError, match="saves 4 bytes of its own, and its model_bytes says 0"):
        check(Slowing)


def test_random_numbers_from_the_global_generator_are_caught():
    class Noisy(plugin.Trainer):
        def optimizer(self, rate):
            return super().optimizer(rate * torch.rand(1).item())

    with torch.random.fork_rng(devices=[]), pytest.raises(AssertionError, match="the trainer's generators"):
        check(Noisy)


class WithProduct(plugin.Trainer):
    charged = PRODUCT_SIDE**3

    def train_step(self, inputs, targets, update, momentum, budget):
        budget.spend(self.charged)
        torch.ones(PRODUCT_SIDE, PRODUCT_SIDE) @ torch.ones(PRODUCT_SIDE, PRODUCT_SIDE)
        super().train_step(inputs, targets, update, momentum, budget)


class ProductCosts(plugin.MethodCosts):
    def step_macs(self, new, replayed, task):
        return PRODUCT_SIDE**3

    def temporary_bytes(self):
        return 3 * 4 * PRODUCT_SIDE**2


def test_macs_that_are_not_charged_are_caught():
    class Uncharged(WithProduct):
        charged = 0

    with pytest.raises(AssertionError, match=r"it did [\d,]+ MACs and was charged"):
        check(Uncharged, ProductCosts)


def test_macs_that_are_charged_and_not_declared_are_caught():
    class Undeclared(ProductCosts):
        def step_macs(self, new, replayed, task):
            return 0

    with pytest.raises(AssertionError, match=r"method mine on mlp: .*MAC"):
        check(WithProduct, Undeclared)
    assert check(WithProduct, ProductCosts).model == "mlp"


def test_a_tensor_that_does_not_grow_with_the_classes_is_caught():
    class Counting(plugin.Trainer):
        def __init__(self, costs, seed):
            super().__init__(costs, seed)
            self.method_state["counts"] = torch.zeros(self.outputs)

        def loss_gradient(self, logits, targets):
            self.method_state["counts"][max(targets.labels)] += 1
            return super().loss_gradient(logits, targets)

    class CountingCosts(plugin.MethodCosts):
        def model_bytes(self, tasks):
            return {"counts": 4 * self.outputs}

    with pytest.raises(AssertionError, match="the trait per_class"):
        check(Counting, CountingCosts)
    assert check(Counting, CountingCosts, per_class=("counts",)).model == "mlp"


def test_answers_that_the_export_does_not_give_are_caught():
    class Unexported(plugin.Trainer):
        def logits(self, pixels, task):
            return super().logits(pixels, task) + 1

    with pytest.raises(AssertionError, match=r"method mine on mlp: .*logits"):
        check(Unexported)


class OneShort(plugin.Trainer):
    def sample_replay(self, *asked):
        return super().sample_replay(*asked)[1:]


class Counting(plugin.Trainer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.method_state["steps"] = 0


@pytest.mark.parametrize(
    ("trainer", "traits", "cause"),
    [
        (OneShort, {}, "sample_replay must return 4 slots"),
        (Counting, {}, "only tensors, and 'steps' is 0"),
        (plugin.Trainer, {"per_class": ("errors",)}, "per_class names 'errors'"),
    ],
)
def test_a_newcomers_mistake_is_named(trainer, traits, cause):
    with pytest.raises(AssertionError, match=cause):
        check(trainer, **traits)


def test_a_trainer_written_like_the_costs_is_named_and_an_own_option_keeps_its_default():
    method = method_of(plugin.Trainer)
    method.options = {"candidates": plugin.Option("a share", 0.5, within=(0, 1))}
    assert plugin.check_method(method, {"store": "raw"}, ["mlp"])
    method.trainer = plugin.Trainer
    with pytest.raises(AssertionError, match="a method that returns the class"):
        plugin.check_method(method)
