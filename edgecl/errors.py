"""The errors that edgecl raises on purpose. InputError and DoesNotFit are the public ones."""

from numbers import Integral

DIVERGED = (
    "the learner has diverged: its numbers are no longer finite; start again with a lower learning_rate"
)


class InputError(ValueError):
    """A file, an option or an argument is wrong. Nothing was changed."""


class DoesNotFit(RuntimeError):
    """The work cannot be done within the limits. Nothing was changed.

    `needed` maps each limit at fault (`ram`, `macs`, `buffer`, `flash`, `max_classes`, `max_tasks`) to the
    smallest value that would do.
    """

    def __init__(self, message: str, needed: dict[str, int] | None = None) -> None:
        super().__init__(message)
        self.needed = needed or {}


class ExportMismatch(RuntimeError):
    """An exported file does not compute what the learner does, so it was not written."""


class FirmwareFault(RuntimeError):
    """The exported C did not build, stopped, or broke one of its promises in the simulator."""


class MacsOverspent(RuntimeError):
    """Work was about to take more MACs than its costs had set aside, which is a fault of the method's."""


class RunsFailed(RuntimeError):
    """Some runs of a sweep have no result. The others' were written."""


def checked_integer(name: str, value: object, lowest: int, highest: int) -> int:
    """Gives `value` as an int, or raises an InputError that names it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        raise InputError(f"{name} must be a whole number from {lowest:,} to {highest:,}, not {value!r}")
    return int(value)
