"""The lock that a sync runs under."""

import threading
from collections.abc import Callable


class Turn:
    """A thread that wakes on a plain lock has it while it still waits for the interpreter lock, so those who only
    needed the last holder's sync would pass it on one by one. Here they all wake, and leave without it."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._is_taken = False

    def take_while(self, is_needed: Callable[[], bool]) -> bool:
        """Tells whether it was still needed once it was free, and so was taken."""
        with self._changed:
            while is_needed():
                if not self._is_taken:
                    self._is_taken = True
                    return True
                self._changed.wait()
        return False

    def give(self) -> None:
        with self._changed:
            self._is_taken = False
            self._changed.notify_all()

    def __enter__(self) -> None:
        self.take_while(lambda: True)

    def __exit__(self, *_: object) -> None:
        self.give()
