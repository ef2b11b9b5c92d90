"""Translating a Graph into the steps that the C has.

Exporters spell one activation in many ways: hard-swish can be one operator, or four. So operators that work
on one value at a time are composed into a function, which is recognised later by its values.
"""

import operator
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgecl.models.backbones.files.graph import ACTIVATIONS, ARITHMETIC, Graph, Node, Quantisation
from edgecl.models.backbones.files.inputs import Scaling
from edgecl.models.backbones.files.steps import Function, NotConvertible, Reals, Step, clip_limits
from edgecl.models.backbones.float_network import ACTIVATIONS as FUNCTIONS
from edgecl.models.backbones.int8_layers import LARGEST_KERNEL

OPERATIONS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
NO_PADDING = (0, 0, 0, 0)
TAKE_PADDING = ("same", "transpose", "conv", "max_pool", "average_pool")


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the file, as `function(gain * step + offset)`, with work that is still to be placed."""

    step: Step
    gain: Reals = field(default_factory=lambda: np.ones(1))
    offset: Reals = field(default_factory=lambda: np.zeros(1))
    function: Function | None = None
    operator: str = ""  # the last that changed it
    quantisation: Quantisation | None = None
    padding: tuple[int, ...] = NO_PADDING  # top, left, bottom, right
    flattened: str = ""  # the map that this vector lists

    @property
    def plain(self) -> bool:
        return self.function is None and bool((self.gain == 1).all() and not self.offset.any())


def translate(graph: Graph, tensor: str, scaling: Scaling) -> Step:
    """The step whose mean over the image is the features. Raises NotConvertible."""
    nodes = graph.leading_to(tensor)
    translator = Translator(graph, scaling, _shared_roundings(graph, nodes))
    for node in nodes:
        translator.add(node)
    if translator.values[tensor].flattened:
        raise NotConvertible("its features are a flattened map, and the C averages a map over the image")
    last = translator.settled(tensor)
    # The features are a mean anyway, and one that is not rounded to 8 bits.
    return last.sources[0] if last.kind == "mean" else last


def _shared_roundings(graph: Graph, nodes: list[Node]) -> dict[str, Quantisation]:
    """The float tensors that one reader rounds and another does not. The C holds them once, rounded."""
    readers = Counter(name for node in nodes for name in graph.sources(node))
    return {
        node.inputs[0]: quantisation
        for node in nodes
        if node.kind == "same" and readers[node.inputs[0]] > 1
        if (quantisation := graph.tensors[node.outputs[0]].quantisation)
    }


def refusal(node: Node, detail: str = "") -> NotConvertible:
    return NotConvertible(f"the C library has no {node.operator} operator{' ' * bool(detail)}{detail}")


class Translator:
    def __init__(self, graph: Graph, scaling: Scaling, roundings: dict[str, Quantisation]) -> None:
        self.graph, self.roundings = graph, roundings
        pixels = Step("image", "the input", channels=len(scaling.gain))
        self.values = {graph.input: Value(pixels, np.array(scaling.gain), np.array(scaling.offset))}
        self._settled: dict[Value, Step] = {}

    def add(self, node: Node) -> None:
        sources = self.graph.sources(node)
        if node.kind in ("other", "softmax") or len(node.outputs) > 1:
            has_other_forms = "macs" in node.options and "trans" not in node.operator.lower()
            raise refusal(node, "of this form" if has_other_forms else "")
        if node.kind not in ARITHMETIC and sources != node.inputs[:1]:
            raise refusal(node, "whose settings depend on the image")
        for value in (self.values[name] for name in sources):
            if any(value.padding) and node.kind not in TAKE_PADDING:
                raise refusal(node, "after padding")
            if value.flattened and node.kind not in ("same", "reshape", "dense"):
                raise refusal(node, "on a flattened map")
        result = self._result(node, sources)
        if "low" in node.options or "high" in node.options:
            result = _clipped(
                result, node.options.get("low", -np.inf), node.options.get("high", np.inf), node
            )
        quantisation = self.graph.tensors[node.outputs[0]].quantisation or self.roundings.get(node.outputs[0])
        if quantisation and quantisation.dtype in ("int8", "uint8"):
            result = self._rounded(result, quantisation, node)
        self.values[node.outputs[0]] = result

    def settled(self, name: str) -> Step:
        """The step that computes a tensor."""
        if any(self.values[name].padding):
            raise NotConvertible("the C library has no operator that only pads")
        return self._settle(self.values[name])

    def _settle(self, value: Value) -> Step:
        step = value.step
        if value.plain and step.kind != "image":
            return step
        if value not in self._settled:
            self._settled[value] = Step(
                "function",
                value.operator,
                [step],
                gain=value.gain,
                offset=value.offset,
                function=value.function,
                quantisation=value.quantisation,
                channels=step.channels,
            )
            if step.kind == "image":  # which only a convolution can read
                made = self._settled[value]
                made.kind, made.weights = "conv", np.eye(step.channels)[:, None, None]
                made.sources = [replace(step, gain=value.gain, offset=value.offset)]
                made.gain, made.offset = np.ones(1), np.zeros(1)
        return self._settled[value]

    def _rounded(self, value: Value, quantisation: Quantisation, node: Node) -> Value:
        step = value.step
        if (step.kind == "image" and value.function is None) or (value.plain and step.quantisation):
            return replace(value, quantisation=quantisation)
        low, high = quantisation.span
        if low == 0 and (not value.plain or step.kind in ("conv", "depthwise", "add")):
            # Quantisers drop a ReLU where the range of the integers does its work.
            value = _clipped(value, 0, 6 if abs(high - 6) < 0.02 else np.inf, node)
        if step.quantisation:
            return replace(value, quantisation=quantisation)
        settled = self._settle(value)
        settled.quantisation = quantisation
        return Value(settled, padding=value.padding, flattened=value.flattened)

    def _result(self, node: Node, sources: list[str]) -> Value:
        graph, source, value = self.graph, sources[0], self.values[sources[0]]
        if node.kind in ("same", "clip"):
            return value
        if node.kind in ACTIVATIONS:
            return _composed(value, _activation(node), node)
        if node.kind == "norm":
            return self._scaled(node, source, node.options["gain"], node.options["offset"])
        if node.kind in ARITHMETIC:
            return self._arithmetic(node) if len(sources) == 2 else self._with_constant(node, source)
        if node.kind in ("conv", "dense"):
            return Value(self._convolution(node, source))
        if node.kind in ("mean", "max_pool", "average_pool"):
            return Value(self._pooling(node, source))
        if node.kind == "pad":
            return self._padded(node, source)
        output = node.outputs[0]  # of a reshape or a transpose
        if graph.is_vector(output):
            if not graph.is_vector(source) and not graph.tensors[source].axes:
                raise refusal(node, "that mixes the axes")
            return value if graph.is_vector(source) else replace(value, flattened=source)
        maps = graph.tensors[source].axes and graph.tensors[output].axes.startswith("n")
        if not maps or graph.map_shape(source) != graph.map_shape(output):
            raise refusal(node, "that mixes the axes")
        return value

    def _by_channel(self, node: Node, source: str, constant: Any) -> Reals:
        """A constant operand as (C,), or as (1,) if it is the same for all channels."""
        values = np.asarray(constant, np.float64)
        shape = self.graph.tensors[source].shape
        if constant is None or self.graph.size(source) != self.graph.size(node.outputs[0]):
            raise refusal(node, "of this form")
        if np.ptp(values) == 0:
            return values.ravel()[:1]
        channels = self.values[source].step.channels
        axes = "" if self.graph.is_vector(source) else self.graph.tensors[source].axes
        after = shape[axes.index("c") + 1 :] if axes else ()
        if values.size != channels or (axes and values.shape[-1 - len(after) :][0] != channels):
            raise refusal(node, "whose constant varies over the image")
        return values.ravel()

    def _scaled(self, node: Node, source: str, gain: Any, offset: Any) -> Value:
        value = self.values[source]
        gains, offsets = self._by_channel(node, source, gain), self._by_channel(node, source, offset)
        if value.function and len(gains) == len(offsets) == 1:
            return _composed(value, lambda x: gains * x + offsets, node)
        if value.function:
            value = Value(self._settle(value))
        return Value(value.step, value.gain * gains, value.offset * gains + offsets, operator=node.operator)

    def _with_constant(self, node: Node, source: str) -> Value:
        first = node.inputs[0] == source
        constant = self.graph.tensors[node.inputs[first]].value
        if constant is None or (node.kind == "div" and not (first and constant.all())):
            raise refusal(node, "of this form")
        if not self.graph.tensors[source].quantisation and self.graph.tensors[source].dtype[0] != "f":
            raise refusal(node, "on plain integers")
        constant = constant.astype(np.float64)
        if node.kind in ("mul", "div"):
            return self._scaled(node, source, constant if node.kind == "mul" else 1 / constant, 0)
        if node.kind == "add":
            return self._scaled(node, source, 1, constant)
        return self._scaled(node, source, 1, -constant) if first else self._scaled(node, source, -1, constant)

    def _arithmetic(self, node: Node) -> Value:
        one, other = (self.values[name] for name in node.inputs)
        if one.step is other.step:
            base = other if one.function else one
            left, right = _as_function_of(one, base), _as_function_of(other, base)
            if left and right:
                combine = OPERATIONS[node.kind]
                return Value(
                    base.step, base.gain, base.offset, lambda x: combine(left(x), right(x)), node.operator
                )
        larger, smaller = sorted(node.inputs, key=self.graph.size, reverse=True)
        whole, part = (self.graph.tensors[name] for name in (larger, smaller))
        sources = [self.settled(larger), self.settled(smaller)]
        channels = sources[0].channels
        if channels == sources[1].channels and self.graph.size(node.outputs[0]) == self.graph.size(larger):
            vectors = self.graph.is_vector(larger)
            if node.kind == "add" and (vectors or (whole.shape, whole.axes) == (part.shape, part.axes)):
                return Value(Step("add", node.operator, sources, channels=channels))
            aligned = vectors or (1, 1, 1, *part.shape)[whole.axes.index("c") - 4] == channels
            if node.kind == "mul" and self.graph.is_vector(smaller) and aligned:
                return Value(Step("multiply", node.operator, sources, channels=channels))
        raise refusal(node, f"for tensors of {_shown(whole.shape)} and {_shown(part.shape)}")

    def _padded(self, node: Node, source: str) -> Value:
        axes = self.graph.tensors[source].axes
        amounts = dict(zip(axes, node.options["amounts"], strict=False))
        if not axes or any((*amounts["n"], *amounts["c"])) or min((*amounts["h"], *amounts["w"])) < 0:
            raise refusal(node, "other than around the image")
        (top, bottom), (left, right) = amounts["h"], amounts["w"]
        return replace(self.values[source], padding=(top, left, bottom, right))

    def _window(self, node: Node, source: str) -> dict[str, Any]:
        """The kernel, stride and padding as Int8Layer has them, with any padding that came before."""
        if tuple(node.options.get("dilation", (1, 1))) != (1, 1):
            raise refusal(node, "with dilation")
        if self.graph.tensors[source].axes != self.graph.conv_axes and not self.graph.is_vector(source):
            raise refusal(node, "across the channels")
        top, left, bottom, right = np.add(node.options["padding"], self.values[source].padding).tolist()
        kernel, stride = (tuple(map(int, node.options[name])) for name in ("kernel", "stride"))
        if max(top, bottom) >= kernel[0] or max(left, right) >= kernel[1]:
            raise refusal(node, "with padding as wide as its kernel")
        return {"kernel": kernel, "stride": stride, "padding": (top, bottom, left, right)}

    def _convolution(self, node: Node, source: str) -> Step:
        value, weights, groups = self.values[source], node.options["weights"], node.options.get("groups", 1)
        window = self._window(node, source) if node.kind == "conv" else {}
        if node.kind == "dense":
            weights = self._dense_as_convolution(node, source)
        outputs, height, width, inputs = weights.shape
        if node.kind == "dense" and max(height, width) > LARGEST_KERNEL:
            instead = f"name the tensor {value.flattened or source!r} to use that map's mean"
            raise refusal(node, f"on a map above {LARGEST_KERNEL}x{LARGEST_KERNEL} ({instead})")
        if max(height, width, *window.get("stride", ())) > LARGEST_KERNEL:
            raise refusal(node, f"with a kernel of {height}x{width} or a stride above {LARGEST_KERNEL}")
        on_image = value.step.kind == "image" and value.function is None
        depthwise = groups > 1 and not on_image
        if depthwise and (inputs, outputs) != (1, groups):
            raise refusal(node, "with groups, other than one for each channel")
        if groups > 1 and on_image:
            own = np.arange(outputs)[:, None] // (outputs // groups) == np.arange(groups * inputs) // inputs
            weights = np.tile(weights, groups) * own[:, None, None]
        before = (
            replace(value.step, gain=value.gain, offset=value.offset) if on_image else self._settle(value)
        )
        if len(node.options["bias"]) not in (1, outputs):
            raise refusal(node, "of this form")
        steps = node.options["steps"]
        return Step(
            "depthwise" if depthwise else "conv",
            node.operator,
            [before],
            weights.astype(np.float64),
            None if steps is None else steps.max(axis=tuple(range(1, steps.ndim))),
            window,
            offset=node.options["bias"].astype(np.float64),
            channels=outputs,
        )

    def _dense_as_convolution(self, node: Node, source: str) -> Any:
        weights, flattened = node.options["weights"], self.values[source].flattened
        tensor = self.graph.tensors[flattened or source]
        if weights.shape[1] == self.values[source].step.channels:
            if self.graph.is_vector(flattened or source) or tensor.axes.endswith("c"):
                return weights[:, None, None]
        elif tensor.axes and weights.shape[1] == self.graph.size(source):  # TFLite needs no reshape for it
            return weights.reshape(-1, *tensor.shape[1:]).transpose(
                [tensor.axes.index(axis) for axis in "nhwc"]
            )
        raise refusal(node, "of this form")

    def _pooling(self, node: Node, source: str) -> Step:
        tensor, value = self.graph.tensors[source], self.values[source]
        before = self._settle(value)
        step = Step("mean", node.operator, [before], channels=before.channels)
        if node.kind == "mean":
            if self.graph.is_vector(source) and self.graph.size(source) == self.graph.size(node.outputs[0]):
                return before
            if not tensor.axes or {tensor.axes[axis] for axis in node.options["axes"]} != {"h", "w"}:
                raise refusal(node, "other than over the image")
            return step
        window = self._window(node, source)
        padded = any(window["padding"])
        if node.kind == "max_pool":
            low, _ = clip_limits(before.function) or (-1, 0)
            if any(value.padding) and low < 0:
                raise refusal(node, "after padding negative values with zeros")
            return replace(step, kind="max", window=window, quantisation=before.quantisation)
        if window["kernel"] == self.graph.map_shape(source)[1:] and not padded:
            return step
        if any(value.padding) or any(node.options.get("counted_padding", ())):
            if node.options["padding"] != node.options.get("counted_padding", NO_PADDING):
                raise refusal(node, "that counts only some of its padding")
            weights = np.full((before.channels, *window["kernel"], 1), 1 / np.prod(window["kernel"]))
            return replace(step, kind="depthwise", window=window, weights=weights)
        return replace(step, kind="average", window=window, quantisation=before.quantisation)


def _shown(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _activation(node: Node) -> Function:
    slope, offset = node.options.get("slope", 0), node.options.get("offset", 0)
    if node.kind == "hard_sigmoid":
        return lambda x: np.clip(slope * x + offset, 0, 1)
    if node.kind == "leaky_relu":
        return lambda x: np.where(x < 0, slope * x, x)
    return np.tanh if node.kind == "tanh" else FUNCTIONS[node.kind]


def _composed(value: Value, outer: Function, node: Node) -> Value:
    inner = value.function or FUNCTIONS[""]
    named = value.operator if value.function and node.kind == "same" else node.operator
    return replace(value, function=lambda x: outer(inner(x)), operator=named, quantisation=None)


def _clipped(value: Value, low: float, high: float, node: Node) -> Value:
    return _composed(value, lambda x: np.clip(x, low, high), node)


def _as_function_of(value: Value, base: Value) -> Function | None:
    """`value` as a function of `base.gain * step + base.offset`, if one function serves all channels."""
    if not base.gain.all():
        return None
    gains = value.gain / base.gain
    offsets = value.offset - gains * base.offset
    if np.ptp(gains) > 1e-6 or np.ptp(offsets) > 1e-6:
        return None
    function = value.function or FUNCTIONS[""]
    return lambda x: function(gains[0] * x + offsets[0])
