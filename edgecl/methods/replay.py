"""Which stored examples a step replays."""

from edgecl.buffer.store import PackedStore
from edgecl.generator import Generator


def by_class(store: PackedStore, count: int, generator: Generator) -> list[int]:
    """A class, then one of its examples, so that a rare class is replayed as often as any."""
    classes, slots = store.classes(), []
    for _ in range(count):
        members = store.members(classes[generator.below(len(classes))])
        slots.append(int(members[generator.below(len(members))]))
    return slots


def by_example(store: PackedStore, count: int, generator: Generator) -> list[int]:
    """Different examples, all equally likely (Floyd's algorithm)."""
    slots: list[int] = []
    for last in range(len(store) - count, len(store)):
        slot = generator.below(last + 1)
        slots.append(last if slot in slots else slot)
    return slots


DRAWS = {"class": by_class, "example": by_example}
