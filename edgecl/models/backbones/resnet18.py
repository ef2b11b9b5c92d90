"""ImageNet weights for `resnet18`, as torchvision and timm name them, from a file or the Hugging Face Hub."""

import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from edgecl.engines.pytorch.weights import Weights
from edgecl.errors import InputError
from edgecl.models.layers import NORM_EPSILON, Layer
from edgecl.support.files import blamed_on, is_weights_file

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LARGEST_FILE_BYTES = 500_000_000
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


def pretrained_weights(source: str, layers: tuple[Layer, ...]) -> Weights:
    """For all but the last layer."""
    with blamed_on(source):
        theirs = _read(Path(source).expanduser() if is_weights_file(source) else _downloaded(source))
        if any(re.match(r"layer\d\.2\.", str(name)) for name in theirs):
            raise InputError("these are the weights of a deeper network than ResNet18")
        colours = layers[0].input_shape[0]
        weights = {
            name: _converted(theirs, name, shape)
            for layer in layers[1:-1]
            for name, shape in (layer.trained | layer.statistics).items()
        }
    mean, deviation = (
        torch.tensor(each).view(colours, -1).mean(1) for each in (IMAGENET_MEAN, IMAGENET_DEVIATION)
    )
    return weights | {"input.norm.mean": mean, "input.norm.variance": deviation * deviation - NORM_EPSILON}


def _downloaded(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # its HTTP client's errors share no base, and change between releases
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"could not download its model.safetensors ({cause}); check the name, or give the path of a file"
        ) from error


def _read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > LARGEST_FILE_BYTES:
        raise InputError(f"a weights file may have at most {LARGEST_FILE_BYTES:,} bytes")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load(path.read_bytes())
        with warnings.catch_warnings(action="ignore"):  # about the protocol of what is then refused
            loaded = torch.load(path, map_location="cpu", weights_only=True)
    except (
        safetensors.SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        LookupError,
        ValueError,
    ) as error:
        raise InputError("not a .safetensors file, or a PyTorch file of tensors alone") from error
    # Training scripts wrap the tensors in a checkpoint, and DataParallel prefixes their names.
    tensors = loaded.get("state_dict", loaded.get("model", loaded)) if isinstance(loaded, dict) else None
    if not isinstance(tensors, dict):
        raise InputError("holds no named tensors; save the network's state_dict()")
    return {str(name).removeprefix("module."): tensor for name, tensor in tensors.items()}


def _converted(theirs: dict[str, Any], name: str, shape: tuple[int, ...]) -> Tensor:
    block, *parts = name.split(".")
    number = None if block == "stem" else int(block.removeprefix("block"))
    stage = [] if number is None else [f"layer{number // 2 + 1}.{number % 2}"]
    key = ".".join(stage + [THEIR_NAMES.get(part, part) for part in parts])
    if not isinstance(tensor := theirs.get(key), Tensor):
        raise InputError(f"not the weights of a ResNet18: there is no {key}")
    if tensor.ndim == 4:
        tensor = tensor.permute(0, 2, 3, 1)
        if shape[-1] == 1:  # a grey pixel stands for three equal colours
            tensor = tensor.sum(dim=3, keepdim=True)
    if tensor.shape != shape or not tensor.is_floating_point():
        raise InputError(f"not the weights of a ResNet18: {key} has another shape or type")
    tensor = tensor.detach().float()
    if not np.isfinite(tensor.numpy()).all():
        raise InputError(f"{key} has values that are not finite")
    return tensor
