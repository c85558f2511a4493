"""Converts SIGTERM and SIGINT into a request to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType


class Interrupted(Exception):
    """The run saved its state and stopped, because a host received a signal."""

    def __init__(self, message: str, signal_number: int | None) -> None:
        super().__init__(message)
        self.exit_code = 128 + (signal_number or signal.SIGTERM)


@dataclass
class StopRequest:
    """The last signal that this process received, if any."""

    signal_number: int | None = None


@contextmanager
def capture_stop_signals() -> Iterator[StopRequest]:
    """Records SIGTERM and SIGINT in the yielded request. A second SIGINT interrupts as usual."""
    request = StopRequest()

    def handle_signal(number: int, _: FrameType | None) -> None:
        if number == request.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal_number = number

    # Python allows signal handlers only on the main thread.
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
