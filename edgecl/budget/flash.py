"""The flash that a learner with a trained network needs on a device."""

from edgecl.budget.arena import Arena
from edgecl.budget.cost import Costs
from edgecl.budget.devices import SECTOR_BYTES, Device
from edgecl.budget.units import BINARY, show
from edgecl.errors import DoesNotFit

CHECKPOINTS = 2  # one stays whole while the other is written
LOG_FACTOR = 3  # a buffer in flash is in both checkpoints, each with a journal of half its size


def arena_on(costs: Costs, device: Device | None) -> Arena:
    return Arena(costs, bool(costs.capacity and device and device.buffer_in == "flash"))


def flash_needed(costs: Costs, device: Device | None, filled: int = 0) -> dict[str, int]:
    """The flash needed to survive a power cut, in bytes by purpose, without the firmware's own code.

    For the C library it is exact, with `filled` bytes of the buffer in use in the exported state.
    """
    if costs.plan.in_c:
        return arena_on(costs, device).flash(device.sector if device else SECTOR_BYTES, filled)
    flash = {"frozen weights": costs.frozen_bytes} if costs.frozen_bytes else {}
    changing = costs.model_bytes - costs.frozen_bytes + costs.momentum_bytes
    flash["model, in two checkpoints"] = CHECKPOINTS * changing
    if costs.buffer_bytes and device and device.buffer_in == "flash":
        flash["buffer, as a log"] = LOG_FACTOR * costs.buffer_bytes
    elif costs.buffer_bytes:
        flash["buffer, in two checkpoints"] = CHECKPOINTS * costs.buffer_bytes
    return flash


def too_little_flash(needed: int, device: Device) -> DoesNotFit:
    return DoesNotFit(
        f"the checkpoints and the buffer need at least {show(needed, BINARY, round_up=True)} of flash "
        f"({needed:,} bytes), and {device.name} has {show(device.flash or 0, BINARY)}",
        {"flash": needed},
    )
