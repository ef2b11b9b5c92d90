"""The numbers by which firmware knows a learner's classes. Once a device has used one, it stays."""

from collections.abc import Mapping, Sequence

from edgecl.data.labels import Label, checked_labels
from edgecl.errors import InputError
from edgecl.support.state import State


def with_labels(labels: Sequence[int], names: Sequence[Label], outputs: int) -> list[int]:
    """`labels`, and one more for each of `names`: its own number if that is free, or the lowest free."""
    own = {str(number): number for number in set(range(outputs)).difference(labels)}
    chosen = [own.pop(str(name), None) for name in names]
    free = iter(sorted(own.values()))
    return [*labels, *(next(free) if label is None else label for label in chosen)]


def device_labels(state: State) -> list[int]:
    """The number of each of the state's classes."""
    own, used = state["learner"], state["learner"].get("device_labels", [])
    return with_labels(used, own["classes"][len(used) :], own["outputs"])


def named(labels: Sequence[int], known: list[Label], names: Mapping[int, Label]) -> list[Label]:
    """The class of each label, of which the first are `known`. One without a name is called by its number."""
    kind = type(next(iter([*known, *names.values()]), 0))
    classes = [*known, *(names.get(label, kind(label)) for label in labels[len(known) :])]
    if twice := next((repr(name) for name in classes if classes.count(name) > 1), ""):
        raise InputError(f"two of its classes would be called {twice}; name the new ones with --names")
    return checked_labels(classes, len(classes), known)
