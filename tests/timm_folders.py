"""Folders in timm's format, from torchvision's MobileNets with made-up weights."""

import json
import re

import numpy as np
import torch
import torchvision
from safetensors.torch import save_file

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# How torchvision builds each, and the number of blocks in each of timm's stages.
ARCHITECTURES = {
    "mobilenetv2_035": (lambda: torchvision.models.mobilenet_v2(width_mult=0.35), (1, 2, 3, 4, 3, 3, 1)),
    "mobilenetv3_small_100": (torchvision.models.mobilenet_v3_small, (1, 2, 3, 2, 3, 1)),
    "mobilenetv3_large_100": (torchvision.models.mobilenet_v3_large, (1, 2, 3, 4, 2, 3, 1)),
}


def normalised(images):
    return torch.tensor((images / 255 - MEAN) / DEVIATION, dtype=torch.float32).permute(0, 3, 1, 2)


def _renamed(block, at, convolutions):
    """A block's tensors, by timm's names."""
    names = iter(convolutions)
    numbers = iter(range(1, 4))
    tensors = {}
    for own_name, module in block.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            name = f"bn{next(numbers)}"
        elif isinstance(module, torch.nn.Conv2d):
            gate = re.search(r"fc([12])$", own_name)
            name = {"1": "se.conv_reduce", "2": "se.conv_expand"}[gate[1]] if gate else next(names)
        else:
            continue
        tensors |= {f"{at}{name}.{part}": values for part, values in module.state_dict().items()}
    return tensors


def timm_folder(folder, architecture, images):
    """Gives a function for the mean of each stage's output. The normalisation is fitted to `images`."""
    build, depths = ARCHITECTURES[architecture]
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = build().features
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.eps, module.momentum = 1e-5, 1.0
                module.weight.uniform_(0.5, 1.0)
                module.bias.normal_(1, 0.5)
        network(normalised(images))
    network.eval()
    tensors, blocks, ends = _renamed(network[0], "", ["conv_stem"]), iter(network[1:]), [*np.cumsum(depths)]
    for stage, depth in enumerate(depths):
        for index in range(depth):
            block = next(blocks)
            names = ["conv_pw", "conv_dw", "conv_pwl"] if stage else ["conv_dw", "conv_pw"]
            tensors |= _renamed(
                block, f"blocks.{stage}.{index}.", ["conv"] if block is network[-1] else names
            )
    for head in blocks:  # only MobileNetV2 has one before the pooling
        tensors |= {name.replace("bn1", "bn2"): it for name, it in _renamed(head, "", ["conv_head"]).items()}
        ends.append(len(network) - 1)
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    config = {"architecture": architecture, "pretrained_cfg": {"mean": MEAN, "std": DEVIATION}}
    (folder / "config.json").write_text(json.dumps(config))

    @torch.no_grad()
    def stage_means(images):
        values, means = normalised(images), []
        for number, block in enumerate(network):
            values = block(values)
            means += [values.mean(dim=(2, 3))] * int(number in ends)
        return torch.cat(means, dim=1).numpy()

    return stage_means
