"""Upgrades a state from each earlier version to the next. tests/states/ has files of every version."""

from collections.abc import Callable
from typing import Any

from edgecl.methods.registry import METHODS
from edgecl.recipe.defaults import complete
from edgecl.support.generator import Generator


def _with_tasks(state: dict[str, dict[str, Any]]) -> None:
    """Upgrades version 1, which knew only streams. The new fields that a stream reads are switched off."""
    own = state["learner"]
    off = {"momentum": 0.0, "keep_per_class": 0, "scenario": "class", "offline": False}
    state["recipe"] = complete(off | state["recipe"], own["input_shape"], METHODS).as_dict()
    state["order"] = Generator(own["seed"], "order").state_dict()
    state["trainer"]["task_starts"] = []
    own["base_macs"] = 0


def _with_frozen_blocks(state: dict[str, dict[str, Any]]) -> None:
    """Upgrades version 2. All that version 3 added is switched off, so the stream goes on as before."""
    state["recipe"] |= {"tables": "standard", "jitter": 0.0, "whiten": False}
    state["recipe"] |= {"pretrained": "", "frozen": 0, "blocks": 0, "enlarge": 1}
    state["plan"] |= {"images_at_once": 0, "relu_masks": False, "saved_bits": 32, "in_c": False}


def _with_steadiness(state: dict[str, dict[str, Any]]) -> None:
    """Upgrades version 3, whose learners go on with the running prior, and predict in one pass."""
    state["recipe"] |= {"steady": False, "mirror": False}


UPGRADES: dict[int, Callable[[dict[str, dict[str, Any]]], None]] = {
    1: _with_tasks,
    2: _with_frozen_blocks,
    3: _with_steadiness,
}
