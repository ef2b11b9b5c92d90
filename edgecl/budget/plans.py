"""The ways to run a step. They trade RAM for time and MACs, and change results by rounding at most."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from edgecl.models.layers import Layer, with_pools_joined

FEW_IMAGES = 4  # nearly as fast as a whole batch


@dataclass(frozen=True)
class StepPlan:
    """The choices by which a training step saves RAM."""

    update_during_backward: bool = False  # so that only one layer's gradient exists at a time
    recompute_norm_relu: bool = False  # keep only the convolutions' outputs; costs no MACs
    recompute_blocks: int = 0  # of this many leading blocks, the largest, keep only the output
    images_at_once: int = 0  # in a convolution with its pooling, and in frozen blocks; 0 is the whole batch
    relu_masks: bool = False  # a ReLU's backward reads one bit a value, and not its output
    saved_bits: int = 32  # of each activation that waits for the backward pass
    in_c: bool = False  # the RAM limit is planned for the C library, and PyTorch may need more

    def __str__(self) -> str:
        blocks, images = self.recompute_blocks, self.images_at_once * (not self.in_c)
        parts = {
            "update during backward": self.update_during_backward,
            f"{images} images at a time" if images > 1 else "image by image": images,
            "recompute BatchNorm and ReLU": self.recompute_norm_relu,
            "one-bit ReLU masks": self.relu_masks,
            f"activations saved in {self.saved_bits} bits": self.saved_bits < 32,
            f"recompute the first {blocks} blocks" if blocks > 1 else "recompute the first block": blocks,
        }
        return ", ".join(text for text, used in parts.items() if used) or "plain"


def step_plans(layers: tuple[Layer, ...]) -> Iterator[StepPlan]:
    """Yields every step plan: the quickest first, and those that cost MACs last."""
    divisible = with_pools_joined(layers, 1) != layers or any(layer.frozen for layer in layers)
    turns = (0, FEW_IMAGES, 1) if divisible else (0,)
    lean = StepPlan(update_during_backward=True, recompute_norm_relu=True)
    yield StepPlan()
    for images in turns:
        yield StepPlan(update_during_backward=True, images_at_once=images)
        yield replace(lean, images_at_once=images)
        if images or not divisible:
            # Rounded activations would open and shut some ReLUs wrongly, so they come with exact masks.
            for bits in (32, 16, 8):
                yield replace(lean, images_at_once=images, relu_masks=True, saved_bits=bits)
    # Recomputing never starts from rounded activations, which would move the pooled maxima.
    first = next(layer.block for layer in layers if not layer.frozen)
    for blocks in range(first + 1, layers[-1].block + 1):
        for images in turns[::2]:
            yield replace(lean, recompute_blocks=blocks, images_at_once=images)


def c_plans(layers: tuple[Layer, ...]) -> Iterator[StepPlan]:
    """Yields the C library's step plans, in the same order.

    It always updates during backward, and pools as it convolves.
    """
    plans = step_plans(layers)
    same = (replace(plan, update_during_backward=True, images_at_once=1, in_c=True) for plan in plans)
    yield from dict.fromkeys(same)
