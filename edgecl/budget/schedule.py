"""One pass through a network as a flat list of operations, with every tensor's size and lifetime.

`step` runs this list and `cost` adds it up, so the prediction cannot drift from what runs.
A tensor is freed by the last operation that reads it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from math import prod
from typing import Literal

from edgecl.models.layers import FLOAT_BYTES, IMAGES, Layer

Action = Literal["load", "infer", "forward", "recompute", "loss", "backward", "accumulate", "update"]

FREE_TO_RECOMPUTE = ("norm", "instance_norm", "relu", "add")
IN_PLACE = ("relu", "gate", "add")
INDEX_BYTES = 8  # PyTorch notes a pooled maximum's place as an int64


@dataclass(frozen=True)
class StepPlan:
    """How a step runs. It trades RAM for time and MACs, and changes results by rounding at most."""

    update_during_backward: bool = False  # so that only one layer's gradient exists at a time
    recompute_norm_relu: bool = False  # keep only the convolutions' outputs; costs no MACs
    recompute_blocks: int = 0  # of this many leading blocks, the largest, keep only the output

    def __str__(self) -> str:
        blocks = self.recompute_blocks
        parts = {
            "update during backward": self.update_during_backward,
            "recompute BatchNorm and ReLU": self.recompute_norm_relu,
            f"recompute the first {blocks} blocks" if blocks > 1 else "recompute the first block": blocks,
        }
        return ", ".join(text for text, used in parts.items() if used) or "plain"


def step_plans(layers: tuple[Layer, ...]) -> Iterator[StepPlan]:
    """Every plan, the least extra work first."""
    yield StepPlan()
    yield StepPlan(update_during_backward=True)
    for blocks in range(layers[-1].block + 1):
        yield StepPlan(update_during_backward=True, recompute_norm_relu=True, recompute_blocks=blocks)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that exists for part of a pass."""

    purpose: Literal["activations", "gradients", "scratch"]
    bytes_per_image: int = 0
    fixed_bytes: int = 0

    def size(self, images: int) -> int:
        return self.fixed_bytes + images * self.bytes_per_image


@dataclass(frozen=True)
class Operation:
    action: Action
    layer: Layer
    reads: tuple[Value, ...]
    writes: tuple[Value, ...]
    scratch: tuple[Value, ...] = ()
    in_place: bool = False  # writes[0] takes over the memory of reads[0]
    frees: tuple[Value, ...] = ()


class Schedule:
    def __init__(self, operations: tuple[Operation, ...], results: dict[str, Value]) -> None:
        self.operations, self.results = operations, results  # the results are never freed
        self.peak = cache(self._peak)  # the ladder asks for the same few batch sizes many times

    @cached_property
    def macs(self) -> Counter[str]:
        """For one image, by action."""
        macs: Counter[str] = Counter()
        for operation in self.operations:
            if operation.action == "backward":
                macs["backward"] += operation.layer.backward_macs
            elif operation.action in ("infer", "forward", "recompute"):
                macs[operation.action] += operation.layer.forward_macs
        return macs

    def _peak(self, images: int) -> Counter[str]:
        """Bytes by purpose, at the moment when most are live."""
        live: set[Value] = set()
        total, most, fullest = 0, 0, []
        for operation in self.operations:
            overwritten = operation.reads[:1] if operation.in_place else ()
            born = (*operation.writes, *operation.scratch)
            live.difference_update(overwritten)
            live.update(born)
            total += sum(value.size(images) for value in born)
            total -= sum(value.size(images) for value in overwritten)
            if total > most:
                most, fullest = total, list(live)
            for value in live.intersection((*operation.frees, *operation.scratch)):
                live.remove(value)
                total -= value.size(images)
        peak: Counter[str] = Counter()
        for value in fullest:
            peak[value.purpose] += value.size(images)
        return peak


class Writer:
    """Writes down a pass. `outputs` and `notes` hold what later operations may read, by layer name."""

    def __init__(self, layers: tuple[Layer, ...]) -> None:
        self.layers = {layer.name: layer for layer in layers}
        self.operations: list[Operation] = []
        self.outputs = {IMAGES: Value("activations", FLOAT_BYTES * prod(layers[0].input_shape))}
        self.notes: dict[str, tuple[Value, ...]] = {}
        self.operations.append(Operation("load", layers[0], (), (self.outputs[IMAGES],)))

    def compute(self, action: Action, layer: Layer) -> Value:
        reads = tuple(self.output(name) for name in layer.inputs)
        notes: tuple[Value, ...] = ()
        if layer.kind == "norm":
            notes = tuple(Value("activations", 0, FLOAT_BYTES * layer.shape[0]) for _ in range(2))
        elif layer.kind == "instance_norm":
            notes = tuple(Value("activations", FLOAT_BYTES * layer.shape[0]) for _ in range(2))
        elif layer.kind == "pool":
            notes = (Value("activations", INDEX_BYTES * prod(layer.shape)),)
        output = Value("activations", layer.output_bytes)
        writes, scratch = (output, *notes), notes[:0]
        if action == "recompute" and layer.kind == "norm":
            reads, writes, scratch = reads + self.notes[layer.name], (output,), notes
        elif action == "infer":
            writes, scratch = (output,), notes
        else:
            self.notes[layer.name] = notes
        if layer.kind == "instance_norm":
            scratch += (Value("scratch", 2 * FLOAT_BYTES * layer.shape[0]),)
        self.operations.append(Operation(action, layer, reads, writes, scratch, layer.kind in IN_PLACE))
        return output

    def output(self, name: str, keep: bool = False) -> Value:
        """A layer's output, computed again if it was dropped. What costs MACs is computed again only once."""
        if name in self.outputs:
            return self.outputs[name]
        value = self.compute("recompute", self.layers[name])
        if keep or self.layers[name].kind not in FREE_TO_RECOMPUTE:
            self.outputs[name] = value
        return value

    def saved_for(self, layer: Layer) -> tuple[Value, ...]:
        """What a layer's backward reads, beside the gradient."""
        match layer.kind:
            case "conv" | "dense" | "norm" | "instance_norm":
                return (self.output(layer.inputs[0], keep=True), *self.notes[layer.name])
            case "relu":
                return (self.output(layer.name, keep=True),)
            case "pool":
                self.output(layer.name)  # if the output was dropped, so was the note
                return self.notes[layer.name]
        return ()

    def backward(self, layer: Layer, gradient: Value) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
        """The gradients of the layer's inputs, and of its weights."""
        if layer.kind == "add":
            return (gradient, gradient), ()
        input_bytes = FLOAT_BYTES * prod(layer.input_shape)
        of_inputs = (Value("gradients", input_bytes),) if layer.needs_input_gradient else ()
        of_weights = tuple(Value("gradients", 0, FLOAT_BYTES * prod(s)) for s in layer.updated.values())
        reads = (gradient, *self.saved_for(layer))
        scratch: tuple[Value, ...] = ()
        if layer.kind == "conv" and layer.kernel == 1:  # the pixels that its stride picks
            scratch = (Value("scratch", FLOAT_BYTES * layer.input_shape[0] * prod(layer.shape[1:])),)
        elif layer.kind == "instance_norm":
            scratch = (Value("scratch", 5 * FLOAT_BYTES * layer.shape[0]),)
        self.operations.append(
            Operation("backward", layer, reads, of_inputs + of_weights, scratch, layer.kind in IN_PLACE)
        )
        return of_inputs, of_weights

    def finish(self, results: dict[str, Value]) -> Schedule:
        """Frees each value after its last use, and works in place only on what nobody reads later."""
        needed_later, operations = set(results.values()), []
        for operation in reversed(self.operations):
            touched = (*operation.reads, *operation.writes)
            frees = tuple(value for value in touched if value not in needed_later)
            in_place = operation.in_place and operation.reads[0] in frees
            operations.append(replace(operation, frees=frees, in_place=in_place))
            needed_later.update(operation.reads)
        return Schedule(tuple(reversed(operations)), results)


@lru_cache(maxsize=16)
def prediction_schedule(layers: tuple[Layer, ...]) -> Schedule:
    writer = Writer(layers)
    for layer in layers:
        writer.outputs[layer.name] = writer.compute("infer", layer)
    return writer.finish({layers[-1].name: writer.outputs[layers[-1].name]})


@lru_cache(maxsize=64)
def training_schedule(
    layers: tuple[Layer, ...], plan: StepPlan, keep: tuple[str, ...] = (), loss_copies: int = 0
) -> Schedule:
    """Its results are the outputs of the layers in `keep`, and the images' gradient if there is one."""
    writer, head = Writer(layers), layers[-1]
    for layer in layers:
        writer.outputs[layer.name] = writer.compute("forward" if layer.has_backward else "infer", layer)
    kept = {name: writer.outputs[name] for name in keep}
    layers = tuple(layer for layer in layers if layer.has_backward)

    gradients = {head.name: Value("gradients", head.output_bytes)}
    # The loss works on the logits and its copies, with three vectors of a value a class and a few indices.
    scratch = Value("scratch", 32 + loss_copies * head.output_bytes, 3 * head.output_bytes)
    writer.operations.append(
        Operation("loss", head, (writer.outputs[head.name],), (gradients[head.name],), (scratch,))
    )

    block_ends = {layer.block: layer for layer in layers}
    for layer in layers:
        if layer.block < plan.recompute_blocks:
            dropped = layer is not block_ends[layer.block]
        else:
            dropped = plan.recompute_norm_relu and layer.kind in FREE_TO_RECOMPUTE
        if dropped:
            del writer.outputs[layer.name]

    # Recomputing reads only layers that come earlier, so it never sees a weight that is already updated.
    late_updates: list[Operation] = []
    updates = writer.operations if plan.update_during_backward else late_updates
    for layer in reversed(layers):
        of_inputs, of_weights = writer.backward(layer, gradients.pop(layer.name))
        if of_weights:
            updates.append(Operation("update", layer, of_weights, ()))
        for name, gradient in zip(layer.inputs, of_inputs, strict=False):
            if name in gradients:
                parts, gradient = (gradient, gradients[name]), replace(gradient)
                writer.operations.append(Operation("accumulate", layer, parts, (gradient,), in_place=True))
            gradients[name] = gradient
    writer.operations += late_updates
    return writer.finish(kept | gradients)
