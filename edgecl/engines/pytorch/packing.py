"""Packs activations (N, C, H, W) into fewer bits, between the forward pass and the backward one."""

from math import prod

import numpy as np
import torch
from torch import Tensor

from edgecl.buffer.quantise import LARGEST_HALF
from edgecl.recipe.fields import Shape

TOP_LEVEL = 255
LEAST_STEP = 1e-12  # a channel of equal values would have a step of 0


def pack(values: Tensor, bits: int) -> tuple[Tensor, ...]:
    """Packs activations: as a ReLU's mask at 1 bit, quantised by channel at 8, or as float16 at 16.

    At 8 bits it overwrites `values`.
    """
    if bits == 1:
        shut = (values.permute(0, 2, 3, 1) <= 0).numpy().reshape(len(values), -1)
        return (torch.from_numpy(np.packbits(shut, axis=1)),)
    if bits == 16:
        return (values.half().clamp_(-LARGEST_HALF, LARGEST_HALF),)  # as in C, none becomes infinite
    lowest = values.amin(dim=(0, 2, 3), keepdim=True)
    step = values.amax(dim=(0, 2, 3), keepdim=True).sub_(lowest).div_(TOP_LEVEL).clamp_(min=LEAST_STEP)
    return values.sub_(lowest).div_(step).round_().to(torch.uint8), lowest, step


def unpack(packed: list[Tensor], bits: int, shape: Shape) -> Tensor:
    if bits == 1:
        channels, height, width = shape
        shut = np.unpackbits(packed[0].numpy(), axis=1, count=prod(shape)).view(np.bool_)
        return torch.from_numpy(shut.reshape(-1, height, width, channels)).permute(0, 3, 1, 2)
    if bits == 16:
        return packed[0].float()
    levels, lowest, step = packed
    return levels.float().mul_(step).add_(lowest)
