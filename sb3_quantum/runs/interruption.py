"""Stop on a signal, but only at a point where the work can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Schedulers send USR2 before a time limit. BREAK is how one process asks another to stop on Windows.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2", "SIGBREAK") if hasattr(signal, name)]


class Stopped(Exception):
    """A run was ended early on purpose, and can be resumed."""


class Interrupted(Stopped):
    """A signal stopped the work, after it was saved.

    :param signal_number: the signal.
    :param where: when the work stopped, as a phrase for the message.
    """

    def __init__(self, signal_number: int, where: str) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name} {where}. The same command resumes.")
        self.signal_number = signal_number


class _SignalRecorder(list[int]):
    """A signal handler that only appends each signal's number to itself."""

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.append(number)


@contextmanager
def catching_signals() -> Iterator[list[int]]:
    """Record the signals that ask for a stop, so that the caller can act on them when that is safe.

    :return: a context manager that gives the list to which the signals are added. Nested uses share one list, so a signal
        that arrives as the inner work ends still stops the outer work.
    """
    current = signal.getsignal(signal.SIGTERM)
    recorder = current if isinstance(current, _SignalRecorder) else _SignalRecorder()
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other thread can set handlers
        previous_handlers = {number: signal.signal(number, recorder) for number in STOP_SIGNALS}
    try:
        yield recorder
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
