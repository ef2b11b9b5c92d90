"""The layer lists of the networks."""

from collections.abc import Callable
from dataclasses import replace

from edgecl.errors import InputError, checked_integer
from edgecl.models.layers import IMAGES, Kind, Layer, Layers, frozen_before
from edgecl.recipe.fields import Shape

LONGEST_SIDE = 1024
MOST_CLASSES = 10_000
MAXIMUM_GAIN = 0.4  # maxima are about 2.5 times the means that the step size suits


class Builder:
    """Appends layers, each reading the one before unless it names its `source`."""

    def __init__(self, input_shape: Shape, most_blocks: int = 0) -> None:
        self.most_blocks = most_blocks  # of a residual network; 0 is all
        self.layers: list[Layer] = []
        self.shapes = {IMAGES: input_shape}
        self.last = IMAGES
        self.block = 0

    def add(
        self, name: str, kind: Kind, channels: int = 0, kernel: int = 1, stride: int = 1, source: str = ""
    ) -> None:
        inputs = (self.last, source) if kind == "add" else (source or self.last,)
        depth, height, width = input_shape = self.shapes[inputs[0]]
        match kind:
            case "conv" | "widen":
                height, width = (height - 1) // stride + 1, (width - 1) // stride + 1
            case "pool" | "mean_pool":  # a 3x3 window is padded by one
                height, width = (height + kernel % 2) // 2, (width + kernel % 2) // 2
            case "enlarge":
                height, width = height * stride, width * stride
            case "mean" | "max" | "dense":
                height = width = 1
        self.shapes[name] = shape = (channels or depth, height, width)
        self.layers.append(Layer(name, kind, inputs, input_shape, shape, self.block, kernel, stride))
        self.last = name


def reduced_resnet18(net: Builder, width: int) -> None:
    """The reduced ResNet18 of the thesis' Table 3.5, where `width` is 20."""
    _stem(net, width)
    _residual_blocks(net, width, stages=4, depth=2)


def resnet18(net: Builder, width: int) -> None:
    """The ResNet18 of Table 3.4, where `width` is 64, with the max pooling that the table leaves out."""
    _stem(net, width, kernel=7, stride=2)
    net.add("stem.pool", "pool", kernel=3)
    _residual_blocks(net, width, stages=4, depth=2)


def resnet32(net: Builder, width: int) -> None:
    """The ResNet32 of Table 3.6, where `width` is 16."""
    _stem(net, width)
    _residual_blocks(net, width, stages=3, depth=5, learned_shortcuts=False)


def _stem(net: Builder, width: int, kernel: int = 3, stride: int = 1) -> None:
    """Adds a ResNet's stem. It counts as part of block 0, being cheaper to compute again than to keep."""
    net.add("stem.conv", "conv", width, kernel, stride)
    net.add("stem.norm", "norm")
    net.add("stem.relu", "relu")


def _residual_blocks(
    net: Builder, width: int, stages: int, depth: int, learned_shortcuts: bool = True
) -> None:
    """Adds `stages` of `depth` blocks.

    Each stage after the first halves the sides and doubles the channels.
    """
    for block in range(net.most_blocks or stages * depth):
        name, channels = f"block{block}", width * 2 ** (block // depth)
        stride = 2 if block and block % depth == 0 else 1
        entry = net.last
        if stride > 1 and learned_shortcuts:
            net.add(f"{name}.skip_conv", "conv", channels, stride=stride)
            net.add(f"{name}.skip_norm", "norm")
        elif stride > 1:
            net.add(f"{name}.skip", "widen", channels, stride=stride)
        shortcut = net.last
        net.add(f"{name}.conv1", "conv", channels, kernel=3, stride=stride, source=entry)
        net.add(f"{name}.norm1", "norm")
        net.add(f"{name}.relu1", "relu")
        net.add(f"{name}.conv2", "conv", channels, kernel=3)
        net.add(f"{name}.norm2", "norm")
        net.add(f"{name}.add", "add", source=shortcut)
        net.add(f"{name}.relu2", "relu")
        net.block += 1
    net.add("mean", "mean")


def compact(net: Builder, width: int, summary: Kind = "mean") -> None:
    """Four convolutions. Pooling comes before BatchNorm, which then has a quarter of the values to keep."""
    for block, factor in enumerate((1, 2, 4, 4)):
        net.add(f"block{block}.conv", "conv", width * factor, kernel=3)
        if block < 3:
            net.add(f"block{block}.pool", "pool", kernel=2)
        net.add(f"block{block}.norm", "norm")
        net.add(f"block{block}.relu", "relu")
        net.block += 1
    net.add(summary, summary)


def compact_max(net: Builder, width: int) -> None:
    """`compact` with global max pooling, which reports whether a feature is anywhere in the image."""
    compact(net, width, summary="max")


def convnet(net: Builder, width: int) -> None:
    """The ConvNet of Table 3.7, where `width` is 128. Instance normalisation would cancel any bias."""
    for block in range(3):
        net.add(f"block{block}.conv", "conv", width, kernel=3)
        net.add(f"block{block}.norm", "instance_norm")
        net.add(f"block{block}.relu", "relu")
        net.add(f"block{block}.pool", "mean_pool", kernel=2)
        net.block += 1


def mlp(net: Builder, width: int) -> None:
    for index in range(2):
        net.add(f"hidden{index}.dense", "dense", width)
        net.add(f"hidden{index}.relu", "relu")
        net.block += 1


# The network, and the shortest side that survives its downsampling.
NETWORKS: dict[str, tuple[Callable[[Builder, int], None], int]] = {
    "reduced-resnet18": (reduced_resnet18, 8),
    "compact": (compact, 8),
    "compact-max": (compact_max, 8),
    "mlp": (mlp, 1),
    "convnet": (convnet, 8),
    "resnet32": (resnet32, 8),
    "resnet18": (resnet18, 8),
}


def feature_layers(
    model: str, width: int, input_shape: Shape, blocks: int = 0, enlarge: int = 1, normalise: bool = False
) -> Layers:
    """A network's layers up to its features. With `normalise`, a fixed BatchNorm rescales the pixels."""
    build, shortest_side = NETWORKS[model]
    if min(input_shape[1:]) * enlarge < shortest_side:
        raise InputError(
            f"{model} needs images of at least {shortest_side}x{shortest_side}, "
            f"not {input_shape[1]}x{input_shape[2]}"
        )
    net = Builder(input_shape, blocks)
    if normalise:
        net.add("input.norm", "norm")
        net.layers[-1] = replace(net.layers[-1], frozen=True)
    if enlarge > 1:
        net.add("input.enlarge", "enlarge", stride=enlarge)
    build(net, width)
    return tuple(net.layers)


def with_head(features: Layers, classes: int) -> Layers:
    """The layers, and then the dense layer that gives the logits. It shares a block with a global pooling."""
    last, shape = features[-1], (checked_integer("max_classes", classes, 1, MOST_CLASSES), 1, 1)
    block, gain = last.block + (last.kind not in ("mean", "max")), MAXIMUM_GAIN if last.kind == "max" else 1
    return frozen_before(
        (*features, Layer("head", "dense", (last.name,), last.shape, shape, block, gain=gain)), 0
    )


def describe(model: str, width: int, input_shape: Shape, classes: int) -> Layers:
    """The layers of a whole network that learns from scratch."""
    return with_head(feature_layers(model, width, input_shape), classes)


def checked_shape(shape: object) -> Shape:
    if not isinstance(shape, tuple | list) or len(shape) != 3 or shape[0] not in (1, 3):
        raise InputError(f"the input shape must be channels (1 or 3), height, width, not {shape!r}")
    height, width = (checked_integer("an image's side", side, 1, LONGEST_SIDE) for side in shape[1:])
    return int(shape[0]), height, width
