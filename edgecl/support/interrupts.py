"""Holding Ctrl-C back until a learner is between two images."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interrupts_held() -> Iterator[list[int]]:
    """Defers Ctrl-C: it yields a list that fills when that is pressed, and raises KeyboardInterrupt on exit.

    A step updates weights in place, and a copy to roll back to would break the RAM limit.
    """
    pressed: list[int] = []
    ours_to_hold = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if ours_to_hold:
        signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield pressed
    finally:
        if ours_to_hold:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt
