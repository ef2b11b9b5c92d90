"""The three limits, and the budget that keeps the one on MACs."""

from dataclasses import dataclass
from typing import Any

from edgecl.budget.units import parse_bytes, parse_count
from edgecl.errors import MacsOverspent, checked_integer

DEFAULT_BUFFER_BYTES = 300_000


@dataclass(init=False)
class Limits:
    """What a learner may use. Each holds at every moment, or the work is refused before it starts.

    `ram` and `buffer` are bytes, and `macs` is per incoming image: numbers, or text such as "32MiB",
    "300KB" and "330M". RAM and MACs have no limit unless given. The buffer has 300KB, unless
    `buffer_examples` limits it by count instead.
    """

    ram_bytes: int | None
    buffer_bytes: int | None
    macs_per_image: int | None
    buffer_examples: int | None

    def __init__(
        self,
        *,
        ram: float | str | None = None,
        buffer: float | str | None = None,
        macs: float | str | None = None,
        buffer_examples: int | None = None,
    ) -> None:
        if buffer_examples is not None:
            buffer_examples = checked_integer("buffer_examples", buffer_examples, 0, 10**7)
        elif buffer is None:
            buffer = DEFAULT_BUFFER_BYTES
        self.ram_bytes = None if ram is None else parse_bytes("ram", ram)
        self.buffer_bytes = None if buffer is None else parse_bytes("buffer", buffer)
        self.macs_per_image = None if macs is None else parse_count("macs", macs)
        self.buffer_examples = buffer_examples

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that rebuild these limits: `Limits(**limits.arguments())`."""
        return {
            "ram": self.ram_bytes,
            "buffer": self.buffer_bytes,
            "macs": self.macs_per_image,
            "buffer_examples": self.buffer_examples,
        }


@dataclass
class MacBudget:
    """A budget of multiply-accumulates (MACs).

    Each image earns some; they may be saved, and never borrowed.
    """

    balance: int = 0
    spent: int = 0

    def earn(self, macs: int) -> None:
        self.balance += macs

    def spend(self, macs: int) -> None:
        """Charges the budget.

        Call it before the work, so that a miscounted step fails and the limit holds.
        """
        if macs > self.balance:
            raise MacsOverspent(
                f"{macs:,} MACs were about to be spent from a balance of {self.balance:,}; "
                "the method's step_macs or task_macs is too low"
            )
        self.balance -= macs
        self.spent += macs

    def state_dict(self) -> dict[str, Any]:
        return {"credit": self.balance, "spent": self.spent}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.balance, self.spent = int(state["credit"]), int(state["spent"])
