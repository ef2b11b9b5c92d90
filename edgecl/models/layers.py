"""A network as a flat list of layers: the one source for training, costs, the profile and ONNX."""

from dataclasses import dataclass
from math import prod
from typing import Literal

from edgecl.recipe import Shape

Kind = Literal["conv", "norm", "relu", "pool", "add", "mean", "dense"]

IMAGES = "images"  # the name under which the first layer reads its input
FLOAT_BYTES = 4
NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Layer:
    """Shapes are of one image. `pool` is 2x2 max pooling, and `mean` global average pooling."""

    name: str
    kind: Kind
    inputs: tuple[str, ...]
    input_shape: Shape
    shape: Shape
    block: int  # layers of one block are recomputed together
    kernel: int = 1
    stride: int = 1

    @property
    def trained(self) -> dict[str, tuple[int, ...]]:
        """Shapes of the tensors that SGD moves. Channels come last, here and in a dense layer's input."""
        channels = self.shape[0]
        weight, bias = f"{self.name}.weight", f"{self.name}.bias"
        match self.kind:
            case "conv":
                return {weight: (channels, self.kernel, self.kernel, self.input_shape[0])}
            case "norm":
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
    def needs_input_gradient(self) -> bool:
        return self.inputs != (IMAGES,)

    @property
    def backward_macs(self) -> int:
        return self.forward_macs * (2 if self.needs_input_gradient else 1)


def pass_macs(layers: tuple[Layer, ...]) -> int:
    """One image, forward and backward."""
    return sum(layer.forward_macs + layer.backward_macs for layer in layers)
