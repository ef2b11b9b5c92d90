"""What a simulation adds to the report: RAM and flash by purpose, wear, power cuts, and estimated time."""

from math import ceil
from statistics import fmean
from typing import Any

from edgecl.budget.devices import ENDURANCE, Device, built_in_devices
from edgecl.budget.flash import CHECKPOINTS
from edgecl.engines.c.checkpoint import CheckpointCounters
from edgecl.firmware_sim.firmware import BoardEngine
from edgecl.firmware_sim.head_board import BoardHeadEngine

Firmware = BoardEngine | BoardHeadEngine

SECONDS_A_DAY = 86_400
WANTED_LIFE_DAYS = 3652
USUAL_IMAGES_PER_SECOND = 1.0
REFERENCE_DEVICE = "portenta-h7"  # for the estimate of time, when none is named


def lasting_interval(device: Device | None, images_per_second: float) -> int:
    """The fewest images between checkpoints with which the flash lasts ten years, even if each writes all."""
    images = WANTED_LIFE_DAYS * SECONDS_A_DAY * images_per_second
    return ceil(images / (CHECKPOINTS * (device.endurance if device else ENDURANCE)))


def device_figures(firmware: Firmware, images_per_second: float) -> dict[str, Any]:
    project, supply, core = firmware.project, firmware.supply, firmware.toolchain.core
    lost = supply.lost_images
    return {
        "firmware": {
            "ran_on": f"{core.title} under QEMU" if core else "the host",
            "device": project.device and project.device.name,
            "unverified": project.device.unverified if project.device else (),
            "arena_bytes": project.arena_bytes,
            "stack_bytes": supply.stack_bytes,
            "buffer_in": "flash" if project.buffer_in_flash else "ram",
            "ram": project.ram,
        },
        "flash": _flash(firmware, images_per_second),
        "power": {
            "cuts": firmware.cuts.total(),
            "recovered": len(lost),
            "most_images_lost": max(lost, default=0),
            "mean_images_lost": fmean(lost) if lost else 0,
        },
        "timing": _timing(firmware),
    }


def _flash(firmware: Firmware, images_per_second: float) -> dict[str, Any]:
    project, device, erases = firmware.project, firmware.project.device, firmware.flash.erases()
    endurance, programmed = device.endurance if device else ENDURANCE, firmware.flash.programmed_bytes()
    if isinstance(firmware, BoardEngine):
        period = min(firmware.simulation.interval, _journal_images(firmware) or firmware.simulation.interval)
        checkpoint_bytes = firmware.project.arena.checkpoint_bytes
        life = int(endurance * len(erases) / _erases_an_image(firmware, period))
    else:  # each photo is written at once, to a log that goes round the region
        period, checkpoint_bytes = 1, ceil(programmed / firmware.streamed)
        life = endurance * project.region_bytes // checkpoint_bytes
    return {
        "bytes": project.flash,
        "limit_bytes": device and device.flash and device.flash + (device.program_flash or 0),
        "sector_bytes": project.sector,
        "endurance": endurance,
        "checkpoint_bytes": checkpoint_bytes,
        "checkpoints": firmware.supply.latest.checkpoints,
        "images_between_checkpoints": period,
        "programmed_bytes_per_image": programmed / firmware.streamed,
        "most_erases": int(erases.max()),
        "mean_erases": float(erases.mean()),
        "life_images": life,
        "images_per_second": images_per_second,
        "life_days": life / images_per_second / SECONDS_A_DAY,
    }


def _erases_an_image(firmware: BoardEngine, period: int) -> float:
    """The rate of wear. The ring spreads it evenly over the sectors.

    It is that of the whole run, or if higher that of its later half, when the buffer is fullest. A run that
    does not go round the ring is taken to write everything at each checkpoint.
    """
    project, history = firmware.project, firmware.erases_by_images
    for images, erases in reversed(history[: len(history) // 2]):
        if (erased := history[-1][1] - erases) >= project.region_bytes // project.sector:
            return max(erased / (history[-1][0] - images), history[-1][1] / history[-1][0])
    return project.arena.area_bytes(project.sector) / project.sector / period


def _journal_images(firmware: BoardEngine) -> int:
    """The number of images that fill the journal and so force a checkpoint; 0 without a journal.

    It is as last seen, or else as if every image were stored.
    """
    arena, supply, stored = (
        firmware.project.arena,
        firmware.supply,
        CheckpointCounters.at(firmware.supply.dump()),
    )
    if not arena.buffer_in_flash or not stored.examples:
        return 0
    least = (arena.journal_bytes - arena.batch_record_bytes) * stored.examples // stored.record_bytes
    return max(supply.journal_images or least, supply.images_at_risk, arena.costs.recipe.batch)


def _timing(firmware: Firmware) -> dict[str, Any]:
    supply, core, device = firmware.supply, firmware.toolchain.core, firmware.project.device
    if isinstance(firmware, BoardEngine):
        macs = supply.latest.macs - firmware.project.learner.usage().macs_total
    else:
        macs = firmware.supply.macs
    timing: dict[str, Any] = {"learn_seconds": supply.seconds}
    reference = built_in_devices()[REFERENCE_DEVICE]
    if core:
        timing["instructions_per_mac"] = supply.instructions / macs if macs else None
    if core and not (device and device.macs_per_second and not device.clock):
        clock = (device and device.clock) or reference.clock
        assert clock
        seconds = supply.instructions / clock
        basis = f"the instructions counted, one a cycle, on a {core.title} at {clock / 1e6:g} MHz"
    else:
        timed = device if device and device.macs_per_second else reference
        assert timed.macs_per_second
        seconds = macs / timed.macs_per_second
        basis = f"the MACs counted, at {timed.name}'s {timed.macs_per_second / 1e6:g}M a second"
    return timing | {"estimated_seconds_per_image": seconds / firmware.streamed, "estimated_from": basis}
