"""Reads timm's MobileNetV2, MobileNetV3 and EfficientNet-Lite networks, without the timm package.

The names and shapes of the tensors tell the blocks and their widths. Only the strides and the activations
come from the architecture's name.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from edgecl.errors import InputError
from edgecl.models.backbones.float_network import FloatLayer, FloatNetwork, Floats
from edgecl.models.backbones.int8_layers import LARGEST_KERNEL, LARGEST_SIDE, Shape, integers_within
from edgecl.support.files import blamed_on

HUB_NAME, EXAMPLE = r"timm/\w[\w.-]*", "timm/mobilenetv2_100.ra_in1k"
CONFIG, WEIGHTS = "config.json", "model.safetensors"
LARGEST_BYTES = {CONFIG: 5_000_000, WEIGHTS: 100_000_000}
MOST_TENSORS = 2000


@dataclass(frozen=True)
class Family:
    strides: tuple[int, ...]  # of each stage's first block
    activation: str
    relu_stages: int = 0  # the first ones, which have ReLU instead


SMALL, LARGE = (2, 2, 2, 1, 2, 1), (1, 2, 2, 2, 1, 2, 1)
FAMILIES = {
    r"mobilenetv3_small_\d+": Family(SMALL, "hard_swish", 2),
    r"mobilenetv3_large_\d+d?": Family(LARGE, "hard_swish", 3),
    r"mobilenetv3_small_minimal_\d+": Family(SMALL, "relu"),
    r"mobilenetv3_large_minimal_\d+": Family(LARGE, "relu"),
    r"mobilenetv2_\d+d?": Family(LARGE, "relu6"),
    r"efficientnet_lite\d": Family(LARGE, "relu6"),
}


def is_timm(source: str) -> bool:
    """Whether `source` is `timm/NAME`, or a folder with timm's config.json."""
    with suppress(OSError, RuntimeError):  # a name too long for a file's, or an unknown user's home
        return bool(re.fullmatch(HUB_NAME, source)) or Path(source, CONFIG).expanduser().is_file()
    return False


def read_timm(source: str, input_shape: Shape) -> FloatNetwork:
    """The network in a folder, or `timm/NAME` from the Hugging Face Hub, with a tap after every stage."""
    return read_timm_blocks(source, input_shape)[0]


def read_timm_blocks(source: str, input_shape: Shape) -> tuple[FloatNetwork, dict[str, int]]:
    """The network, and the tensor that each block ends in, by names such as "4.0" for `blocks[4][0]`."""
    if input_shape[0] not in (1, 3) or not integers_within(tuple(input_shape), 3, 1, LARGEST_SIDE):
        raise InputError(
            f"{source} takes 1 or 3 channels and sides of at most {LARGEST_SIDE} pixels, "
            f"not {'x'.join(map(str, input_shape))}"
        )
    with blamed_on(source, RuntimeError), np.errstate(all="ignore"):  # the quantiser refuses what overflows
        architecture, mean, deviation = _read_config(_find(source, CONFIG))
        name = architecture.removeprefix("tf_")
        family = next((each for pattern, each in FAMILIES.items() if re.fullmatch(pattern, name)), None)
        if family is None:
            raise InputError(
                f"edgecl reads timm's MobileNetV2, MobileNetV3 and EfficientNet-Lite, not "
                f"{architecture!r}; export it to an .onnx file, and give that"
            )
        try:
            tensors = safetensors.numpy.load(_find(source, WEIGHTS).read_bytes())
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise InputError(f"its {WEIGHTS} is damaged, or has a type that NumPy lacks") from error
        reader = _Reader(tensors, name != architecture, input_shape)
        taps = reader.read(family)
    scales, zero_pixels = np.reciprocal(255 * deviation, dtype=np.float32), 255 * mean
    network = FloatNetwork(architecture, input_shape, scales, zero_pixels, tuple(reader.layers), taps)
    return (network if input_shape[0] == 3 else network.for_grey()), reader.blocks


def _find(source: str, name: str) -> Path:
    folder = Path(source).expanduser()
    path = folder / name if folder.is_dir() else _downloaded(source, name)
    if not path.is_file():
        raise InputError(f"has no {name}; a folder of timm's needs {CONFIG} and {WEIGHTS}")
    if path.stat().st_size > LARGEST_BYTES[name]:
        raise InputError(f"its {name} may have at most {LARGEST_BYTES[name]:,} bytes")
    return path


def _downloaded(source: str, name: str) -> Path:
    if not re.fullmatch(HUB_NAME, source):
        raise InputError(f"is neither a folder nor a name such as {EXAMPLE}")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        return Path(hf_hub_download(source, name))
    except RepositoryNotFoundError as error:
        raise InputError(f"is not on the Hugging Face Hub; a name has a tag, as in {EXAMPLE}") from error
    except Exception as error:  # its HTTP client's errors share no base, and change between releases
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"could not download its {name} ({cause}); check the connection and the name, or give a folder "
            f"that has its {CONFIG} and {WEIGHTS}"
        ) from error


def _read_config(path: Path) -> tuple[str, Floats, Floats]:
    """The architecture's name, and the mean and the deviation of the colours."""
    try:
        config = json.loads(path.read_bytes())
        about = config.get("pretrained_cfg", config)
        mean, deviation = (np.array(about[key], np.float32).reshape(3) for key in ("mean", "std"))
        if not (np.isfinite([mean, deviation]).all() and deviation.min() > 1e-6):
            raise ValueError
        return str(config["architecture"]), mean, deviation
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"its {CONFIG} is not timm's, with an architecture, a mean and a std") from error


class _Reader:
    def __init__(self, tensors: dict[str, Any], from_tensorflow: bool, input_shape: Shape) -> None:
        self.tensors, self.from_tensorflow = tensors, from_tensorflow
        if len(tensors) > MOST_TENSORS:
            raise InputError(f"its {WEIGHTS} may have at most {MOST_TENSORS:,} tensors")
        self.layers: list[FloatLayer] = []
        self.shapes = [(3, *input_shape[1:])]
        self.blocks: dict[str, int] = {}

    def read(self, family: Family) -> tuple[int, ...]:
        """Adds all layers up to the pooling, and gives the last tensor of each stage."""
        x, taps = self.conv(0, "conv_stem", "bn1", family.activation, 2), []
        for stage, stride in enumerate(family.strides):
            activation, index = "relu" if stage < family.relu_stages else family.activation, 0
            while not index or self.has(f"blocks.{stage}.{index}."):
                x = self.block(x, f"blocks.{stage}.{index}.", activation, 1 if index else stride)
                self.blocks[f"{stage}.{index}"] = x
                index += 1
            taps.append(x)
        if self.has("bn2."):  # in MobileNetV3, the head comes after the pooling
            taps.append(self.conv(x, "conv_head", "bn2", family.activation))
        return tuple(taps)

    def has(self, prefix: str) -> bool:
        """Whether a part has any tensor. One that is missing is then an error, not a smaller network."""
        return any(name.startswith(prefix) for name in self.tensors)

    def block(self, source: int, at: str, activation: str, stride: int) -> int:
        if self.has(f"{at}conv."):
            return self.conv(source, f"{at}conv", f"{at}bn1", activation, stride)
        expands = self.has(f"{at}bn3.")
        x = self.conv(source, f"{at}conv_pw", f"{at}bn1", activation) if expands else source
        x = self.conv(x, f"{at}conv_dw", f"{at}bn{1 + expands}", activation, stride)
        if self.has(f"{at}se."):
            mean = self.append(FloatLayer("mean", (x,)), (self.shapes[x][0], 1, 1))
            squeezed = self.conv(mean, f"{at}se.conv_reduce", None, "relu")
            gate = self.conv(squeezed, f"{at}se.conv_expand", None, "hard_sigmoid")
            if self.shapes[gate] != self.shapes[mean]:
                raise InputError(f"{at}se.conv_expand.weight has a wrong shape")
            x = self.append(FloatLayer("multiply", (x, gate)), self.shapes[x])
        x = self.conv(x, f"{at}conv_pwl" if expands else f"{at}conv_pw", f"{at}bn{2 + expands}", "")
        if stride == 1 and self.shapes[x] == self.shapes[source]:
            x = self.append(FloatLayer("add", (x, source)), self.shapes[x])
        return x

    def conv(self, source: int, name: str, norm: str | None, activation: str, stride: int = 1) -> int:
        weights, (channels, *sides) = self.tensor(f"{name}.weight"), self.shapes[source]
        depthwise, (outputs, *_, kernel) = name.endswith("_dw"), (*weights.shape, 0, 0, 0, 0)[:4]
        right = (channels, 1, kernel, kernel) if depthwise else (outputs, channels, kernel, kernel)
        if weights.shape != right or not outputs or kernel not in range(1, LARGEST_KERNEL + 1, 2):
            raise InputError(f"{name}.weight has a wrong shape")
        if norm:
            parts = ("weight", "bias", "running_mean", "running_var")
            gain, shift, mean, variance = (self.tensor(f"{norm}.{part}", (outputs,)) for part in parts)
            epsilon = 1e-3 if self.from_tensorflow else 1e-5
            gain = (gain / np.sqrt(np.maximum(variance, 0) + epsilon)).astype(np.float32)
            weights, bias = weights * gain.reshape(-1, 1, 1, 1), shift - mean * gain
        else:
            bias = self.tensor(f"{name}.bias", (outputs,))
        (top, bottom), (left, right_side) = (self.padding(side, kernel, stride) for side in sides)
        layer = FloatLayer(
            "depthwise" if depthwise else "conv",
            (source,),
            np.ascontiguousarray(
                weights[:, 0].transpose(1, 2, 0) if depthwise else np.moveaxis(weights, 1, 3)
            ),
            bias,
            activation,
            stride=(stride, stride),
            padding=(top, bottom, left, right_side),
        )
        return self.append(layer, (outputs, -(-sides[0] // stride), -(-sides[1] // stride)))

    def padding(self, side: int, kernel: int, stride: int) -> tuple[int, int]:
        """TensorFlow's "SAME" pads no more than it must, and puts an odd row at the end."""
        total = max(0, kernel - 1 - (side - 1) % stride) if self.from_tensorflow else kernel - 1
        return total // 2, total - total // 2

    def tensor(self, name: str, shape: tuple[int, ...] | None = None) -> Floats:
        if name not in self.tensors:
            raise InputError(f"its {WEIGHTS} has no {name}, so it is not what {CONFIG} says")
        values = self.tensors[name]
        if shape not in (None, values.shape) or values.dtype.kind != "f" or not np.isfinite(values).all():
            raise InputError(f"{name} has a wrong shape or type, or values that are not finite")
        return np.asarray(values, np.float32)

    def append(self, layer: FloatLayer, shape: Shape) -> int:
        self.layers.append(layer)
        self.shapes.append(shape)
        return len(self.layers)
