"""How much of its limits a learner has used."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    ram_bytes: int  # the peak, as the cost model bounds it
    buffer_bits: int
    buffer_examples: int
    model_bits: int  # weights, BatchNorm's statistics, and all that the method keeps beside them
    macs_total: int
    base_macs: int = 0  # of the base phase, which `macs_total` leaves out
