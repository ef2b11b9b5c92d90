"""The random integer generator behind every choice that a learner makes."""

import zlib
from collections.abc import Iterator
from typing import Any

MASK = 2**64 - 1
SHUFFLE_ROUNDS = 4


class Generator:
    """SplitMix64: one word of state, and short enough to repeat exactly in C.

    Each part has its own, so switching one part off leaves the others' random numbers as they were.
    """

    def __init__(self, seed: int, part: str) -> None:
        self.word = (seed ^ zlib.crc32(part.encode()) << 32) & MASK

    def below(self, bound: int) -> int:
        """A number in [0, bound). The bias of the remainder is under bound / 2**64."""
        self.word = z = (self.word + 0x9E3779B97F4A7C15) & MASK
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
        z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
        return (z ^ z >> 31) % bound

    def permutation(self, count: int) -> Iterator[int]:
        """Yields 0 to `count` - 1 in a shuffled order, in constant memory.

        Each round maps the numbers below a power of two onto themselves, and those past `count` are skipped.
        """
        bits = max(count.bit_length(), 6)
        mask, keys = (
            2**bits - 1,
            [(self.below(2**bits) | 1, self.below(2**bits)) for _ in range(SHUFFLE_ROUNDS)],
        )
        for number in range(2**bits):
            for factor, offset in keys:
                number = (number * factor + offset) & mask
                number ^= number >> bits // 2
            if number < count:
                yield number

    def state_dict(self) -> dict[str, Any]:
        # As text, since many JSON readers round integers above 2**53.
        return {"generator": f"{self.word:016x}"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.word = int(state["generator"], 16)
