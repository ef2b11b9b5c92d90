"""Whether a learner that has just been run fits the board that `--device` named."""

from argparse import Namespace
from typing import Any

from edgecl.budget.allowance import Allowance
from edgecl.budget.units import BINARY, show
from edgecl.cli.export_c import planned_export
from edgecl.cli.gauges import flash_gauges
from edgecl.cli.request import stated_limits
from edgecl.errors import DoesNotFit, InputError
from edgecl.learner.learner import Learner


def board_fit(options: Namespace, learner: Learner) -> dict[str, Any] | None:
    """The report's entry `board`: the learner's C export with a full buffer, against the board's own memory.

    `--ram` and `--program-flash` override a device as limits, but do not make the board any larger.
    """
    if options.device is None:
        return None
    stated = stated_limits(options)
    device = stated["device"]
    board = {"name": device.name, "about": device.about, "fits": False, "reason": "", "memory": {}}
    alone = Namespace(**vars(options) | {"ram": None, "program_flash": None, "max_classes": None})
    try:
        project = planned_export(alone, learner)[0]
    except (DoesNotFit, InputError) as refusal:
        return board | {"reason": str(refusal)}
    allowance = Allowance(device=device, reserve=stated.get("reserve"))
    ram = sum(project.ram.values()) + project.buffer_ram
    sizes = {"RAM": (ram, max(0, device.ram - allowance.ram_reserve))} | {
        gauge.name.removeprefix("all "): (int(gauge.used), gauge.limit)
        for gauge, _ in flash_gauges(allowance, project.flash_when_full)
        if gauge.limit is not None
    }
    over = [
        f"{show(used - limit, BINARY, round_up=True)} more {name}"
        for name, (used, limit) in sizes.items()
        if used > limit
    ]
    return board | {
        "fits": not over,
        "reason": f"it needs {' and '.join(over)}" if over else "",
        "memory": {name: {"used_bytes": used, "limit_bytes": limit} for name, (used, limit) in sizes.items()},
    }
