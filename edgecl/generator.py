"""The integer generator behind every choice that a learner makes."""

import zlib
from typing import Any

MASK = 2**64 - 1


class Generator:
    """SplitMix64: one word of state, and short enough to repeat exactly in C.

    Each part has its own, so switching one part off leaves the others' draws as they were.
    """

    def __init__(self, seed: int, part: str) -> None:
        self.word = (seed ^ zlib.crc32(part.encode()) << 32) & MASK

    def below(self, bound: int) -> int:
        """A number in [0, bound). The bias of the remainder is under bound / 2**64."""
        self.word = z = (self.word + 0x9E3779B97F4A7C15) & MASK
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
        z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
        return (z ^ z >> 31) % bound

    def state_dict(self) -> dict[str, Any]:
        # As text, since many JSON readers round integers above 2**53.
        return {"generator": f"{self.word:016x}"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.word = int(state["generator"], 16)
