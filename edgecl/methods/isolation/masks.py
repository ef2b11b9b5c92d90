"""Binary masks over weights: packing them into bits, and learning them through scores."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from edgecl.engines.pytorch.weights import Weights

START, THRESHOLD, PACE = 1e-2, 5e-3, 3e-4  # of a score; the last is its mean change in one step


def packed(mask: Tensor) -> Tensor:
    return torch.from_numpy(np.packbits(mask.numpy()))


def unpacked(bits: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.from_numpy(np.unpackbits(bits.numpy(), count=prod(shape)).view(bool).reshape(shape))


def owners(kept: Weights, name: str, shape: Sequence[int]) -> Tensor:
    """Each weight's task, counted from 1; 0 is free. They are stored in as many bits as the tasks need."""
    numbers, plane = torch.zeros(tuple(shape), dtype=torch.int16), 0
    while (bits := kept.get(f"owners{plane}.{name}")) is not None:
        numbers.add_(unpacked(bits, shape), alpha=2**plane)
        plane += 1
    return numbers


def give(kept: Weights, name: str, mask: Tensor, owner: int) -> None:
    numbers = owners(kept, name, mask.shape).masked_fill_(mask, owner)
    for plane in range(owner.bit_length()):
        kept[f"owners{plane}.{name}"] = packed(numbers.bitwise_and(2**plane) > 0)


def largest(values: Tensor, among: Tensor, share: float) -> Tensor:
    """A mask of the largest `values` in this share of `among`, or of fewer where values are equal."""
    sizes, count = values.abs().masked_fill_(~among, -1), int(share * int(among.sum()))
    if count == sizes.numel():
        return among.clone()
    return sizes > sizes.flatten().kthvalue(sizes.numel() - count).values


def nudge(scores: Tensor, gradient: Tensor, pace: float) -> None:
    """Updates scores by `pace` on average, whatever the gradient's size.

    It is a stateless stand-in for Adam.
    """
    scores.sub_(gradient, alpha=pace / (float(gradient.abs().mean()) + 1e-20))


def by_row(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))
