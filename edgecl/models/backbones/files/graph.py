"""A network file's operators and tensors, in the same terms for ONNX and TFLite, and what they cost."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError

LARGEST_FILE_BYTES = 200_000_000  # with the external data of an ONNX file
LARGEST_TENSOR_VALUES = 2**27

# The kinds of node, and their options. Weights are real values, whatever the file stores.
#   conv          weights (outputs, height, width, inputs / groups), bias, groups, dilation, stride, padding
#   dense         weights (outputs, inputs), bias
#   average_pool, max_pool    kernel, stride, padding (top, left, bottom, right); an average may have
#                 counted_padding, the part of that whose zeros it counts
#   mean          axes                  pad        amounts (a pair for each axis)
#   clip          low, high             transpose  order
#   norm          gain, offset          hard_sigmoid   slope, offset
#   same          nothing changes but the rounding: Identity, Cast, Quantize, Dequantize
#   leaky_relu    slope
#   reshape, softmax, sigmoid, tanh, hard_swish, add, sub, mul, div, and `other` for all the rest
# Any node may have `low` and `high`, a fused activation, and `macs`.
WEIGHTED = ("conv", "dense")
ACTIVATIONS = ("clip", "leaky_relu", "sigmoid", "tanh", "hard_sigmoid", "hard_swish")
ARITHMETIC = ("add", "sub", "mul", "div")
IN_PLACE = (*ACTIVATIONS, *ARITHMETIC, "same", "reshape", "norm")


@dataclass(frozen=True)
class Quantisation:
    """A tensor of integers stands for `scale * (integer - zero_point)`."""

    scale: float
    zero_point: int
    dtype: str

    def __post_init__(self) -> None:
        if not 0 < self.scale < np.inf:
            raise InputError(f"it is damaged: a tensor's scale is {self.scale}")

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest real value."""
        limits = np.iinfo(self.dtype)
        return self.scale * (limits.min - self.zero_point), self.scale * (limits.max - self.zero_point)


@dataclass
class Tensor:
    shape: tuple[int, ...]  # with the batch
    dtype: str
    quantisation: Quantisation | None = None
    constant: bool = False  # whether it is the same for every image
    value: NDArray[Any] | None = None  # of a constant, dequantised
    steps: NDArray[Any] | None = None  # of quantised weights: each value's scale
    axes: str = ""  # of a feature map, such as "nhwc"


@dataclass(eq=False)
class Node:
    kind: str
    operator: str  # as the file's format names it
    inputs: list[str]
    outputs: list[str]
    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class Graph:
    """The nodes that depend on the image, in the order in which they run."""

    nodes: list[Node]
    tensors: dict[str, Tensor]
    input: str
    outputs: list[str]
    conv_axes: str  # the order of axes that the format's convolutions take

    def __post_init__(self) -> None:
        self.producers = {name: node for node in self.nodes for name in node.outputs}
        for node in self.nodes:
            maps = [axes for name in self.sources(node) if (axes := self.tensors[name].axes)]
            axes = maps[0] if maps else ""
            if node.kind in ("conv", "average_pool", "max_pool"):
                axes = self.conv_axes
            elif node.kind == "transpose" and axes:
                axes = "".join(axes[at] for at in node.options["order"])
            elif node.kind == "reshape" and axes and self._moves_a_single_channel(node):
                axes = "nchw" if axes == "nhwc" else "nhwc"
            for name in node.outputs:
                if len(self.tensors[name].shape) == 4:
                    self.tensors[name].axes = axes or self.conv_axes

    def _moves_a_single_channel(self, reshape: Node) -> bool:
        """Converters change a grey image's layout with a reshape, since no value moves."""
        before, after = (self.tensors[names[0]].shape for names in (reshape.inputs, reshape.outputs))
        pairs = ((before, after), (after, before))
        return before != after and any(one == (*other[:1], *other[2:], 1) for one, other in pairs)

    @property
    def batch(self) -> int:
        return self.tensors[self.input].shape[0]

    def sources(self, node: Node) -> list[str]:
        """The node's inputs that are not constants."""
        return [name for name in node.inputs if name and not self.tensors[name].constant]

    def size(self, name: str) -> int:
        """A tensor's values for one image."""
        return prod(self.tensors[name].shape) // self.batch

    def is_vector(self, name: str) -> bool:
        tensor = self.tensors[name]
        if tensor.axes:
            return self.size(name) in (1, *tensor.shape[1:])
        return sum(length > 1 for length in tensor.shape[self.batch > 1 :]) <= 1

    def map_shape(self, name: str) -> tuple[int, int, int]:
        """(C, H, W) of a feature map. A vector counts as a map of one pixel."""
        if self.is_vector(name):
            return self.size(name), 1, 1
        tensor = self.tensors[name]
        channels, height, width = (tensor.shape[tensor.axes.index(axis)] for axis in "chw")
        return channels, height, width

    def leading_to(self, name: str) -> list[Node]:
        """The nodes that a tensor needs."""
        needed, nodes = {name}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(self.sources(node))
                nodes.append(node)
        return nodes[::-1]

    def macs(self, name: str) -> int:
        """The multiply-accumulates (MACs) that one image takes to reach a tensor."""
        return sum(node.options.get("macs", 0) for node in self.leading_to(name)) // self.batch

    def activation_bytes(self, name: str) -> int:
        """An estimate of the most bytes that tensors hold at once, on the way to `name`.

        It supposes a runtime that applies activations, scalings and reshapes in place, and that keeps a
        quantised tensor as integers.
        """
        nodes = self.leading_to(name)
        home = {self.input: self.input}
        born, last_used = {self.input: 0}, {self.input: 0}
        for step, node in enumerate(nodes):
            sources = self.sources(node)
            last_used |= {home[source]: step for source in sources}
            in_place = len(sources) == 1 and node.kind in IN_PLACE
            in_place &= node.operator != "DynamicQuantizeLinear"  # which must see the whole tensor first
            for output in node.outputs:
                home[output] = home[sources[0]] if in_place else output
                born.setdefault(home[output], step)
                last_used[home[output]] = step
        sizes: dict[str, int] = {}
        for tensor, place in home.items():
            size = prod(self.tensors[tensor].shape) * np.dtype(self.tensors[tensor].dtype).itemsize
            sizes[place] = min(size, sizes.get(place, size))
        changes = np.zeros(len(nodes) + 2, np.int64)
        for place, size in sizes.items():
            changes[born[place]] += size
            changes[last_used[place] + 1] -= size
        return int(changes.cumsum().max())


def check_sizes(shapes: Iterable[tuple[str, Iterable[int]]]) -> None:
    """Refuses tensors that no small device could hold, before a runtime tries to allocate them."""
    for name, shape in shapes:
        if (values := prod(max(int(length), 1) for length in shape)) > LARGEST_TENSOR_VALUES:
            raise InputError(
                f"its tensor {name!r} has {values:,} values, and the limit is {LARGEST_TENSOR_VALUES:,}"
            )


def same_padding(
    size: Iterable[int], kernel: Iterable[int], stride: Iterable[int], extra_first: bool = False
) -> tuple[int, ...]:
    """(top, left, bottom, right) for the padding that both formats call SAME."""
    totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(size, kernel, stride, strict=True)]
    smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*larger, *smaller) if extra_first else (*smaller, *larger)


def dequantise(tensor: Tensor, integers: NDArray[Any], scale: Any, zero_point: Any, axis: int) -> None:
    """Gives a constant its real values. It has one scale, or one for each index along `axis`."""

    def along(values: Any) -> NDArray[np.float64]:
        shape = [-1 if at == axis % integers.ndim else 1 for at in range(integers.ndim)]
        return np.asarray(values, np.float64).reshape(shape if np.size(values) > 1 else ())

    if integers.ndim == 1:  # some converters give a bias the axis of its weights
        axis = 0
    tensor.value = (integers.astype(np.float64) - along(zero_point)) * along(scale)
    tensor.steps = np.broadcast_to(along(scale), integers.shape)


def weight_options(weights: Tensor, bias: Tensor | None, order: tuple[int, ...]) -> dict[str, Any]:
    """The `weights`, `steps` and `bias` of a node, with axes in `order`. None of them, unless constant."""
    if weights.value is None or weights.value.ndim != len(order) or (bias and bias.value is None):
        return {}
    return {
        "weights": weights.value.transpose(order),
        "steps": None if weights.steps is None else weights.steps.transpose(order),
        "bias": np.ravel(0.0 if bias is None or bias.value is None else bias.value),
    }
