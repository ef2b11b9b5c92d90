"""ImageNet weights for `resnet18`, as torchvision and timm name them, from a file or the Hugging Face Hub."""

import pickle
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from edgecl.errors import InputError
from edgecl.models.layers import NORM_EPSILON, Layers
from edgecl.models.networks import feature_layers
from edgecl.models.weights import Arrays
from edgecl.recipe.fields import DEFAULT_WIDTHS, Shape
from edgecl.support.files import blamed_on, is_weights_file, weights_name

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LARGEST_FILE_BYTES = 500_000_000
HUB_FILE, HUB_SECONDS = "model.safetensors", 5
FLOAT_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}  # by their names in a safetensors file
THEIR_NAMES = {
    "conv": "conv1",
    "norm": "bn1",
    "norm1": "bn1",
    "norm2": "bn2",
    "skip_conv": "downsample.0",
    "skip_norm": "downsample.1",
    "mean": "running_mean",
    "variance": "running_var",
}


@dataclass(frozen=True)
class ResNet18:
    """A `Backbone` in floats, whose blocks may go on learning. `source` is a file, or a name on the Hub."""

    source: str
    blocks: int = 0  # that it keeps; 0 is all
    enlarge: int = 1

    @property
    def name(self) -> str:
        return weights_name(self.source)

    def layers(self, input_shape: Shape) -> Layers:
        width = DEFAULT_WIDTHS["resnet18"]
        return feature_layers("resnet18", width, input_shape, self.blocks, self.enlarge, normalise=True)

    def arrays(self, input_shape: Shape) -> Arrays:
        with blamed_on(source := self.source):
            theirs = _read(weights_file(source))
            if any(re.match(r"layer\d\.2\.", name) for name in theirs):
                raise InputError("these are the weights of a deeper network than ResNet18")
            arrays = {
                name: _converted(theirs, name, shape)
                for layer in self.layers(input_shape)[1:]
                for name, shape in (layer.trained | layer.statistics).items()
            }
        mean, deviation = (
            np.array(each, np.float32).reshape(input_shape[0], -1).mean(1)
            for each in (IMAGENET_MEAN, IMAGENET_DEVIATION)
        )
        return arrays | {"input.norm.mean": mean, "input.norm.variance": deviation * deviation - NORM_EPSILON}


def check_weights_exist(source: str) -> list[str]:
    """Refuses weights that do not exist, without downloading them. Gives a warning if it cannot tell."""
    if is_weights_file(source):
        with blamed_on(source):
            Path(source).expanduser().stat()
        return []
    import huggingface_hub as hub

    if isinstance(hub.try_to_load_from_cache(source, HUB_FILE), str):
        return []
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(source, HUB_FILE), timeout=HUB_SECONDS)
    except Exception as error:  # its HTTP client's errors share no base, and change between releases
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            raise InputError(f"{source}: the Hugging Face Hub has no such model with a {HUB_FILE}") from error
        return [f"{source}: the Hugging Face Hub could not be reached, so the name was not checked"]
    return []


def weights_file(source: str) -> Path:
    """The file that a path or a name on the Hub stands for. One from the Hub is downloaded once."""
    path = Path(source).expanduser() if is_weights_file(source) else _downloaded(source)
    if path.stat().st_size > LARGEST_FILE_BYTES:
        raise InputError(f"a weights file may have at most {LARGEST_FILE_BYTES:,} bytes")
    return path


def _downloaded(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, HUB_FILE))
    except Exception as error:  # its HTTP client's errors share no base, and change between releases
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"could not download its model.safetensors ({cause}); check the name, or give the path of a file"
        ) from error


def _read(path: Path) -> dict[str, NDArray[Any] | None]:
    """The file's tensors by name. One that does not hold floats is None."""
    try:
        return _read_safetensors(path) if path.suffix.lower() == ".safetensors" else _read_pytorch(path)
    except InputError:
        raise
    except (
        safetensors.SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        LookupError,
        ValueError,
    ) as error:
        raise InputError("not a .safetensors file, or a PyTorch file of tensors alone") from error


def _read_safetensors(path: Path) -> dict[str, NDArray[Any] | None]:
    arrays: dict[str, NDArray[Any] | None] = {}
    for name, tensor in safetensors.deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
        kind, data, arrays[name] = tensor["dtype"], tensor["data"], None
        if kind in FLOAT_TYPES:
            arrays[name] = np.frombuffer(data, FLOAT_TYPES[kind]).reshape(tensor["shape"])
        elif kind == "BF16":  # the upper half of a float32, for which NumPy has no type
            arrays[name] = (
                (np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4").reshape(tensor["shape"])
            )
    return arrays


def _read_pytorch(path: Path) -> dict[str, NDArray[Any] | None]:
    import torch

    with warnings.catch_warnings(action="ignore"):  # about the protocol of what is then refused
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    # Training scripts wrap the tensors in a checkpoint, and DataParallel prefixes their names.
    tensors = loaded.get("state_dict", loaded.get("model", loaded)) if isinstance(loaded, dict) else None
    if not isinstance(tensors, dict):
        raise InputError("holds no named tensors; save the network's state_dict()")
    return {
        str(name).removeprefix("module."): tensor.detach().float().numpy()
        if tensor.is_floating_point()
        else None
        for name, tensor in tensors.items()
        if isinstance(tensor, torch.Tensor)
    }


def _converted(
    theirs: dict[str, NDArray[Any] | None], name: str, shape: tuple[int, ...]
) -> NDArray[np.float32]:
    """Our tensor of this name and shape, from the file's."""
    block, *parts = name.split(".")
    number = None if block == "stem" else int(block.removeprefix("block"))
    stage = [] if number is None else [f"layer{number // 2 + 1}.{number % 2}"]
    key = ".".join(stage + [THEIR_NAMES.get(part, part) for part in parts])
    if key not in theirs:
        raise InputError(f"not the weights of a ResNet18: there is no {key}")
    if (array := theirs[key]) is not None and array.ndim == 4:
        array = array.transpose(0, 2, 3, 1)
        if shape[-1] == 1:  # a grey pixel stands for three equal colours
            array = array.sum(axis=3, keepdims=True)
    if array is None or array.shape != shape:
        raise InputError(f"not the weights of a ResNet18: {key} has another shape or type")
    if not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise InputError(f"{key} has values that are not finite")
    return np.array(array, np.float32, order="C")
