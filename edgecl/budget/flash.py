"""The flash that a learner with a trained network needs on a device."""

from edgecl.budget.allowance import Allowance
from edgecl.budget.arena import CODE_BYTES, Arena, why_not_in_c
from edgecl.budget.cost import Costs
from edgecl.budget.devices import SECTOR_BYTES, Device
from edgecl.errors import DoesNotFit

CHECKPOINTS = 2  # one stays whole while the other is written
LOG_FACTOR = 3  # a buffer in flash is in both checkpoints, each with a journal of half its size


def arena_on(costs: Costs, device: Device | None) -> Arena:
    return Arena(costs, bool(costs.capacity and device and device.buffer_in == "flash"))


def flash_needed(costs: Costs, allowance: Allowance) -> dict[str, int]:
    """The flash in bytes by purpose, once the buffer is full.

    For a recipe that the C library runs it is exact. PyTorch's figure leaves the program out, unless the
    limits say how much flash a program has.
    """
    device, with_program = allowance.device, allowance.plans_program
    if costs.plan.in_c or (with_program and not why_not_in_c(costs.recipe)):
        return arena_on(costs, device).flash(device.sector if device else SECTOR_BYTES, costs.buffer_bytes)
    flash = {"frozen weights": costs.frozen_bytes} if costs.frozen_bytes else {}
    changing = costs.model_bytes - costs.frozen_bytes + costs.momentum_bytes
    if with_program:
        flash |= {"library": CODE_BYTES, "exported state": changing + costs.buffer_bytes}
    flash["model, in two checkpoints"] = CHECKPOINTS * changing
    if costs.buffer_bytes and device and device.buffer_in == "flash":
        flash["buffer, as a log"] = LOG_FACTOR * costs.buffer_bytes
    elif costs.buffer_bytes:
        flash["buffer, in two checkpoints"] = CHECKPOINTS * costs.buffer_bytes
    return flash


def too_little_flash(allowance: Allowance, needed: dict[str, int], subject: str) -> DoesNotFit:
    return DoesNotFit(f"{subject} needs at least {' and '.join(allowance.flash_wanted(needed))}", needed)
