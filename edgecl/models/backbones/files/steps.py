"""The layers between a file's operators and an int8 network, and the functions of one value among them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.models.backbones.files.graph import Quantisation
from edgecl.models.backbones.float_network import ACTIVATIONS
from edgecl.models.backbones.int8_layers import WEIGHTED

Reals = NDArray[np.float64]
Function = Callable[[Reals], Reals]

# Two functions count as the same if they agree here.
SAMPLES = np.concatenate([np.linspace(-12, 12, 481), [-1e6, -1e3, -50, 50, 1e3, 1e6]])
# Files write a hard sigmoid as a clip of x + 3, of x / 6 + 0.5, or of x / 5 + 0.5.
SPELLINGS = [(name, 1.0, 0.0) for name in ACTIVATIONS] + [
    ("hard_sigmoid", gain, offset) for gain, offset in ((1.0, -3.0), (6.0, -3.0), (1.2, 0.0))
]


class NotConvertible(Exception):
    """The C cannot run the network. The message is a sentence that says why."""


@dataclass(eq=False)
class Step:
    """A layer. Its output is `function(gain * raw + offset)`, where `raw` is what its kind computes.

    The kinds are Int8Layer's other than lookup, "image", and "function", whose `raw` is its source.
    """

    kind: str
    operator: str
    sources: list["Step"] = field(default_factory=list)
    weights: Reals | None = None  # (C, KH, KW, channels in); a depthwise one has one channel in
    weight_steps: Reals | None = None  # (C,): the file's scales, if it has the weights quantised
    window: dict[str, Any] = field(default_factory=dict)
    gain: Reals = field(default_factory=lambda: np.ones(1))  # (C,) or (1,), as is `offset`
    offset: Reals = field(default_factory=lambda: np.zeros(1))
    function: Function | None = None
    quantisation: Quantisation | None = None  # of the output, if the file has it as 8-bit integers
    channels: int = 0

    @property
    def unscaled(self) -> bool:
        return bool((self.gain == 1).all() and not self.offset.any())


def equal(one: Function, other: Function) -> bool:
    return bool(np.allclose(one(SAMPLES), other(SAMPLES), rtol=1e-3, atol=1e-3))  # 1/6 may be a float16


def clip_limits(function: Function | None) -> tuple[float, float] | None:
    """The lowest and highest output, if all that `function` does is to clip."""
    if function is None:
        return -np.inf, np.inf
    low, high = function(np.array([-1e30, 1e30])).tolist()
    return (low, high) if equal(function, lambda x: np.clip(x, low, high)) else None


def named_activation(function: Function | None) -> tuple[str, float, float] | None:
    """(name, gain, offset), where `function(x)` is that activation of `gain * x + offset`."""
    for name, gain, offset in SPELLINGS:
        if equal(function or ACTIVATIONS[""], lambda x: ACTIVATIONS[name](gain * x + offset)):  # noqa: B023
            return name, gain, offset
    return None


def in_order(last: Step) -> list[Step]:
    """The steps that `last` needs, each after its sources."""
    done: dict[Step, None] = {}
    pending = [last]
    while pending:
        if missing := [source for source in pending[-1].sources if source not in done]:
            pending.append(missing[0])
        else:
            done[pending.pop()] = None
    return list(done)


def fused(last: Step, quantised: bool) -> list[Step]:
    """Copies of the steps up to `last`, with each function moved into the layer before it, if it can be."""
    steps = in_order(last)
    readers = Counter(source for step in steps for source in step.sources)
    copies: dict[Step, Step] = {}
    for step in steps:
        copies[step] = copy = replace(step, sources=[copies[source] for source in step.sources])
        if step.kind == "function" and readers[step.sources[0]] == 1:
            (layer,) = copy.sources
            if layer.function is None and _can_apply(layer, step, quantised):
                layer.gain, layer.offset = layer.gain * step.gain, layer.offset * step.gain + step.offset
                layer.function, layer.quantisation = step.function, step.quantisation
                copies[step] = layer
    return in_order(copies[last])


def _can_apply(layer: Step, step: Step, quantised: bool) -> bool:
    name, _, _ = named_activation(step.function) or (None, 1, 0)
    clips = clip_limits(step.function) is not None if quantised else name in ("", "relu", "relu6")
    if layer.kind in WEIGHTED:
        return clips or (name == "hard_swish" if quantised else name is not None)
    return layer.kind == "add" and clips and step.unscaled
