"""A network as a flat list of layers: the one source for training, costs, the profile and ONNX."""

from dataclasses import dataclass, replace
from math import prod
from typing import Literal

from edgecl.recipe import Shape

Kind = Literal[
    "conv",
    "norm",  # BatchNorm
    "instance_norm",
    "relu",
    "gate",  # a ReLU that opens and shuts where another pass's did
    "pool",  # maximum
    "mean_pool",  # 2x2
    "widen",  # a shortcut without weights: every second pixel, and zeros for the added channels
    "add",
    "mean",  # over the whole image
    "dense",
]

IMAGES = "images"  # the name under which the first layer reads its input
FLOAT_BYTES = 4
NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Layer:
    """Shapes are of one image."""

    name: str
    kind: Kind
    inputs: tuple[str, ...]
    input_shape: Shape
    shape: Shape
    block: int  # layers of one block are recomputed together
    kernel: int = 1
    stride: int = 1
    needs_input_gradient: bool = True
    frozen: bool = False  # its weights get no gradient

    @property
    def trained(self) -> dict[str, tuple[int, ...]]:
        """Shapes of the tensors that SGD moves. Channels come last, here and in a dense layer's input."""
        channels = self.shape[0]
        weight, bias = f"{self.name}.weight", f"{self.name}.bias"
        match self.kind:
            case "conv":
                return {weight: (channels, self.kernel, self.kernel, self.input_shape[0])}
            case "norm" | "instance_norm":
                return {weight: (channels,), bias: (channels,)}
            case "dense":
                return {weight: (channels, prod(self.input_shape)), bias: (channels,)}
        return {}

    @property
    def statistics(self) -> dict[str, tuple[int, ...]]:
        """Shapes of BatchNorm's running statistics."""
        if self.kind != "norm":
            return {}
        return {f"{self.name}.mean": self.shape[:1], f"{self.name}.variance": self.shape[:1]}

    @property
    def parameters(self) -> int:
        return sum(map(prod, self.trained.values()))

    @property
    def stored_bytes(self) -> int:
        return FLOAT_BYTES * (self.parameters + sum(map(prod, self.statistics.values())))

    @property
    def output_bytes(self) -> int:
        return FLOAT_BYTES * prod(self.shape)

    @property
    def forward_macs(self) -> int:
        if self.kind not in ("conv", "dense"):
            return 0
        return prod(self.trained[f"{self.name}.weight"]) * prod(self.shape[1:])

    @property
    def has_backward(self) -> bool:
        return self.needs_input_gradient or not self.frozen

    @property
    def updated(self) -> dict[str, tuple[int, ...]]:
        return {} if self.frozen else self.trained

    @property
    def backward_macs(self) -> int:
        return self.forward_macs * (self.needs_input_gradient + (not self.frozen))


def pass_macs(layers: tuple[Layer, ...]) -> int:
    """One image, forward and backward."""
    return sum(layer.forward_macs + layer.backward_macs for layer in layers)


def head_alone(layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    """The same network, of which only the last layer learns."""
    return tuple(
        replace(layer, needs_input_gradient=False, frozen=layer is not layers[-1]) for layer in layers
    )
